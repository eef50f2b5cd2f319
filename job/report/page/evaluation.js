function labelsCard({ labels, not_a_label: others }) {
  if (labels.length === 0) return null;
  const rows = labels.map((each) => [each.label, count(each.count), count(each.predicted),
    percentage(each.precision), percentage(each.recall)]);
  const columns = [["Label", "prose"],
    ...["Expected", "Predicted", "Precision", "Recall"].map((heading) => [heading, "number"])];
  const about = others > 0 && `Predicted answers that are no label: ${count(others)}.`;
  return card("labels", "Labels", table(columns, rows), { about });
}

// Of a job that trains nothing.
function evaluationParts({ evaluation, preparation }) {
  if (!evaluation?.teacher_forced) {
    return html("p", { class: "card muted" }, "No row has been evaluated.");
  }
  const { rows, teacher_forced: forced, scores } = evaluation;
  const { rewards } = forced;
  const values = (name, score) => score && tile(name, percentage(score.equal),
    `of ${count(score.count)} are equal as values, and ${percentage(score.parsed)} parse`);
  return [
    html("div", { class: "columns tiles" },
      tile(rewards ? "Rows scored" : "Rows answered", count(rows),
        `of ${count(preparation.eval.rows)}`),
      rewards && [
        tile("Reward accuracy", percentage(rewards.accuracy), `margin ${number(rewards.margin)}`),
        tile("Chosen reward", number(rewards.chosen), `rejected ${number(rewards.rejected)}`),
      ],
      tile("Evaluation loss", number(forced.loss),
        `token accuracy ${percentage(forced.token_accuracy)}`),
      scores && tile("Exact match", percentage(scores.exact_match),
        rewards ? "of the chosen answers" : `${plural(scores.cut_off, "answer")} cut off`),
      values("JSON", scores?.json), values("Tool calls", scores?.tool_calls)),
    scores && labelsCard(scores),
  ];
}
