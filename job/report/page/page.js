const STATE_TONES = { SUCCEEDED: "good", FAILED: "bad", CANCELLED: "warn", PAUSED: "warn" };

function themeSwitch() {
  const themes = ["light", "dark"];
  return choice(themes.map(capital), themes.indexOf(theme()), (index) => {
    document.documentElement.dataset.theme = themes[index];
    redrawPlots();
  });
}

function timing({ create_time: start, end_time: end, last_step: step }) {
  if (end) return `${date(start)} · took ${duration(Math.max(0, end - start))}`;
  return step ? `as of ${date(step.time)}` : `submitted ${date(start)}`;
}

function onPreferences({ train }) {
  const objective = train?.objective?.toLowerCase() ?? "sft";
  return objective !== "sft" && ` on preferences (${objective})`;
}

const heading = (job) => html("header", {},
  html("div", { class: "row" },
    html("h1", {}, job.spec.name),
    pill(STATE_TONES[job.state] ?? "busy", capital(job.state)),
    html("span", { id: "theme", class: "end" }, themeSwitch())),
  html("p", { class: "muted" },
    job.spec.evaluation ? "Evaluation of " : "LoRA fine-tuning of ",
    html("bdi", {}, job.spec.model.source), onPreferences(job.spec), ` · ${timing(job)}`));

function notices(job) {
  const notice = (tone, title, text) =>
    text && html("p", { class: `notice ${tone}` }, html("strong", {}, title), text);
  return [
    notice("bad", "Error", job.error?.message),
    notice("busy", "Waiting", job.state === "QUEUED" && job.wait_reason),
    job.warnings.map((warning) => notice("warn", "Warning", warning)),
    findingsOf(job, "guard").map(({ guard }) => notice("warn", "Guard", guard.message)),
  ];
}

const tile = (name, figure, detail) => html("div", { class: "card" },
  note(name), html("p", { class: "figure" }, figure), note(detail));

function checksTile({ checks }) {
  const having = (wanted) => checks.filter(({ outcome }) => outcome === wanted).length;
  const others = joined(["warned", "failed"].map(
    (outcome) => having(outcome) && `${having(outcome)} ${outcome}`));
  return tile("Checks passed", `${having("passed")} of ${checks.length}`, others || "none warned");
}

function tiles(job, history) {
  const ranks = ranksOf(job);
  const peak = most(ranks.map((rank) => rank.peak));
  return html("div", { class: "columns tiles" },
    tile("Training loss", number(job.last_step.loss),
      `from ${number(history.first_loss)} at step 1`),
    tile("Steps", count(history.steps),
      `of ${count(job.preparation.total_steps)} · epoch ${number(job.last_step.epoch, 3)}`),
    tile("Tokens a second", count(history.tokens / history.step_seconds),
      `${compact(history.tokens)} in ${duration(history.step_seconds)}`),
    peak > 0 && tile("Peak memory", bytes(peak),
      ranks.length > 1 ? `the most of ${count(ranks.length)} ranks` : "on one rank"),
    checksTile(job));
}

function training(job, history) {
  if (history.steps === 0) return html("p", { class: "card muted" }, "No step has been taken.");
  return [
    tiles(job, history), lossCard(history), rewardCards(history),
    deltasCard(history, job.preparation), smallCurves(history),
  ];
}

function jobParts({ job, history, before_and_after: change }) {
  document.title = `${job.spec.name} · traind report`;
  return [
    heading(job), notices(job),
    job.spec.evaluation ? evaluationParts(job) : [beforeAndAfter(change), training(job, history)],
    memoryCard(job), checksCard(job), profileCard(job), attemptsCard(job),
    html("div", { class: "columns" },
      card("model", "Model and data", modelFacts(job)), card("run", "Run", runFacts(job))),
    settingsCard(job),
  ];
}

function showReport(data) {
  fill(document.querySelector("main"), {}, (data.comparison ? comparisonParts : jobParts)(data));
  darkSystem.addEventListener("change", () => {
    document.getElementById("theme").replaceChildren(themeSwitch());
    redrawPlots();
  });
  addEventListener("scroll", hideTooltip);
}

showReport(JSON.parse(document.getElementById("data").textContent));
