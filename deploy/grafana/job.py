"""The dashboard of one job."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row

from deploy.grafana.panels import (
    board,
    curves,
    label_text,
    label_variable,
    last_number,
    layer_map,
    number,
)

UID = "traind-job"
RANK = "rank {{rank}}"


def _series(name: str) -> str:
    return f'traind_{name}{{job_id="$job_id"}}'


def _value(name: str) -> str:
    """Drops the target's labels, which change when the coordinator's pod does."""
    return f"max({_series(name)})"


def _by_rank(expression: str) -> str:
    return f"max by (rank) ({expression})"


def _add_headline(job: Dashboard) -> None:
    done, planned = _value("job_step"), _value("job_planned_steps")
    job.with_panel(label_text("Name", _series("job_info"), "name"))
    job.with_panel(last_number("Step", done))
    job.with_panel(last_number("Progress", f"{done} / {planned}", "percentunit"))
    job.with_panel(number("Time left", f"({planned} - {done}) * {_value('job_step_seconds')}", "s"))
    job.with_panel(last_number("Last loss", _value("job_loss")))
    job.with_panel(last_number("Attempt", _value("job_attempt")))


def _add_learning(job: Dashboard) -> None:
    job.with_row(Row("Learning"))
    about = "The latest step at each scrape. metrics.jsonl has every step."
    losses = {"training": _value("job_loss"), "evaluation": _value("job_eval_loss")}
    job.with_panel(curves("Loss", about, "none", losses).span(6))
    about = "The share of evaluation rows, and of their trained tokens, that the model gets right."
    shares = {
        "exact match": _value("job_eval_exact_match"),
        "token accuracy": _value("job_eval_token_accuracy"),
    }
    job.with_panel(curves("Exact match", about, "percentunit", shares).min(0).max(1).span(6))
    norm = {"norm": _value("job_grad_norm")}
    job.with_panel(curves("Gradient norm", "Before clipping.", "none", norm).span(6))
    rate = {"rate": _value("job_learning_rate")}
    job.with_panel(curves("Learning rate", "", "sci", rate).span(6))
    about = "The norm of a step's change to a layer's adapters. A row at 0 learns nothing."
    job.with_panel(layer_map("Adapter delta by layer", about, _series("layer_adapter_delta")))
    about = "The largest norm of an adapter over that of its base weight. Past 1, it has diverged."
    job.with_panel(layer_map("Adapter ratio by layer", about, _series("layer_adapter_ratio")))


def _both(*names: str) -> dict[str, str]:
    """Curves of training and of evaluation. With several names, each legend says which it is."""
    return {
        (f"{name.removeprefix('reward_')}, " if names[1:] else "") + rows: _value(prefix + name)
        for name in names
        for rows, prefix in [("training", "job_"), ("evaluation", "job_eval_")]
    }


def _add_preferences(job: Dashboard) -> None:
    """The row is collapsed, since a supervised job has none of its series."""
    row = Row("Preferences")
    about = "The share of pairs whose chosen answer has the higher reward."
    row.with_panel(
        curves("Reward accuracy", about, "percentunit", _both("reward_accuracy"))
        .min(0)
        .max(1)
        .span(12)
    )
    about = "The chosen answers' mean reward, less the rejected ones'."
    row.with_panel(curves("Reward margin", about, "none", _both("reward_margin")).span(12))
    row.with_panel(curves("Rewards", "", "none", _both("reward_chosen", "reward_rejected")))
    about = "The supervised loss on the chosen answers. If it climbs, they are being unlearned too."
    row.with_panel(curves("Chosen answers' loss", about, "none", _both("chosen_loss")))
    about = "KTO's estimate of the divergence from the reference."
    row.with_panel(curves("KL estimate", about, "none", _both("kl")))
    job.with_row(row)


def _add_speed(job: Dashboard) -> None:
    job.with_row(Row("Speed"))
    about = "Tokens a second over all ranks, prompts included."
    speed = {"tokens a second": _value("job_tokens_per_second")}
    job.with_panel(curves("Throughput", about, "short", speed).min(0))
    about = "Each rank's own work in a step. The highest is the straggler."
    times = {"whole step": _value("job_step_seconds"), RANK: _by_rank(_series("rank_step_seconds"))}
    job.with_panel(curves("Step time by rank", about, "s", times).min(0))
    about = "The share of the time that each rank waits for the others. They wait for the lowest."
    waiting = f"rate({_series('rank_wait_seconds_total')}[$__rate_interval])"
    placed = f"{_by_rank(waiting)} * on (rank) group_left (worker) {_workers()}"
    job.with_panel(
        curves("Stragglers", about, "percentunit", {RANK + " on {{worker}}": placed}).min(0)
    )


def _workers() -> str:
    """One series for each rank, even while an old and a new coordinator's overlap."""
    return f"topk by (rank) (1, {_series('rank_info')})"


def _add_memory(job: Dashboard) -> None:
    job.with_row(Row("Memory"))
    for title, about, name in [
        ("Host memory by rank", "The peak resident memory so far.", "rank_peak_host_bytes"),
        ("GPU memory by rank", "The peak so far; 0 on a CPU.", "rank_peak_device_bytes"),
    ]:
        panel = curves(title, about, "bytes", {RANK: _by_rank(_series(name))})
        job.with_panel(panel.min(0).span(12))


def job_dashboard() -> Dashboard:
    job = board(UID, "traind: job")
    job.with_variable(label_variable("Job", "traind_job_info", "job_id"))
    _add_headline(job)
    _add_learning(job)
    _add_speed(job)
    _add_memory(job)
    _add_preferences(job)
    return job
