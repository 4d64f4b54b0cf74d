// A job's attempts: why the earlier ones died, and the stages of the one that is chosen.

import { fill, h } from "../dom.js";
import { stageDetails } from "./stage-details.js";
import { stageGraph } from "./stage-graph.js";
import { choices } from "./widgets.js";

export function attemptsView() {
  const history = h("div");
  const board = h(".board");
  const details = h("div");
  let job;
  let drawn;
  let chosenAttempt; // Until the user chooses, the latest.
  let chosenStage;

  function draw() {
    const attempts = job.statistics.keyaki?.attempts ?? [];
    const index = chosenAttempt ?? attempts.length - 1;
    const stages = attempts[index]?.stages ?? [];
    const stage = stages.find(({ id }) => id === chosenStage);
    const labels = attempts.map(({ number }) => `Attempt ${number}`);
    const chooser = () => h("p.notice", choices(labels, index, chooseAttempt));
    const epitaph = ({ number, failure }) =>
      failure && h("p.notice.warning", `Attempt ${number} was dropped: ${failure}`);
    fill(history, attempts.length > 1 && [attempts.map(epitaph), chooser()]);
    fill(
      board,
      stages.length ? stageGraph(stages, stage, chooseStage) : h("p.empty", absence(job)),
    );
    fill(details, stage && stageDetails(stage));
  }

  function chooseAttempt(index) {
    chosenAttempt = index;
    draw();
  }

  function chooseStage(id) {
    chosenStage = id === chosenStage ? undefined : id;
    draw();
    board.querySelector(`[data-stage="${id}"]`).focus();
    details.scrollIntoView({ block: "nearest" });
  }

  function update(latest) {
    job = latest;
    // Redrawing an unchanged graph would swallow clicks and restart its animation.
    const picture = JSON.stringify([job.status.state, job.statistics.keyaki?.attempts]);
    if (picture !== drawn) draw();
    drawn = picture;
  }

  return { element: h("div", history, board, details), update };
}

function absence({ status, statistics }) {
  if (status.state !== "DONE") return "Waiting for the first stage…";
  return statistics.query?.cacheHit ? "No stage ran: the result was cached." : "No stage ran.";
}
