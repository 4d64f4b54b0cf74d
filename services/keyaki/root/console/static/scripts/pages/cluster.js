import { get } from "../api.js";
import { fill, h, svg } from "../dom.js";
import { count, host, size } from "../format.js";
import { badge, card, facts, meter } from "../parts/widgets.js";
import { poll } from "../polling.js";

const REFRESH_MS = 1000;

export function clusterPage(signal) {
  const notices = h("div");
  const totals = h("section.card");
  const board = h(".board");

  async function refresh() {
    const cluster = await get("cluster", {}, signal);
    const { leaves, mixers, running, queued, fan_in } = cluster.tree;
    const sum = (key) => leaves.reduce((total, leaf) => total + leaf[key], 0);
    fill(
      totals,
      facts({
        Leaves: count(leaves.length),
        Mixers: count(mixers.length),
        "Fan-in": count(fan_in),
        "Busy slots": `${sum("busy_slots")} of ${sum("slots")}`,
        "Leaf memory": `${size(sum("used_memory"))} of ${size(sum("memory"))}`,
        Running: count(running),
        Queued: count(queued),
      }),
    );
    drawTree(board, cluster);
  }

  poll(refresh, { every: REFRESH_MS, signal, notices });
  return [totals, card(h("h2", "Serving tree"), notices, board)];
}

function drawTree(board, cluster) {
  const root = rootBox(cluster);
  const leaves = cluster.tree.leaves.map(memberBox);
  const { levels, links } = shape(leaves, cluster.tree.mixers.map(memberBox), cluster.tree.fan_in);
  const wires = svg("svg.wires");
  const tiers = [[root], ...levels, leaves.length ? leaves : h("p.empty", "No leaf is running.")];
  const tree = h(
    ".tree",
    wires,
    tiers.map((boxes) => h(".tier", boxes)),
  );
  fill(board, tree);
  links.push(...(levels[0] ?? []).map((mixer) => [root, mixer]));
  fill(
    wires,
    links.map(([parent, child]) => wire(tree, parent, child)),
  );
}

/** The mixers' levels, top first, as the root lays them out for a stage that uses every leaf. */
function shape(leaves, mixers, fanIn) {
  const spare = [...mixers];
  const levels = [];
  const links = [];
  for (let children = leaves; spare.length; children = levels[0]) {
    const parents = spare.splice(0, Math.max(1, Math.ceil(children.length / fanIn)));
    links.push(...children.map((child, index) => [parents[index % parents.length], child]));
    levels.unshift(parents.length === 1 ? [...parents, ...spare.splice(0)] : parents);
  }
  return { levels, links };
}

function wire(tree, parent, child) {
  const [origin, from, to] = [tree, parent, child].map((box) => box.getBoundingClientRect());
  const centre = (box) => box.left + box.width / 2 - origin.left;
  const [start, end] = [from.bottom - origin.top, to.top - origin.top];
  const half = (start + end) / 2;
  const d = `M ${centre(from)} ${start} C ${centre(from)} ${half} ${centre(to)} ${half} ${centre(to)} ${end}`;
  return svg(child.querySelector(".slots .running") ? "path.running.flowing" : "path", { d });
}

function rootBox({ version, running_jobs, result_cache: cache }) {
  return h(
    ".member",
    h(".row", h("h3", "Root"), h("span.soft.push", `Keyaki ${version}`)),
    reading("Jobs running", count(running_jobs)),
    gauge("Result cache", cache.bytes, cache.capacity),
  );
}

function memberBox(member) {
  const { slots, busy_slots: busy, waiting_tasks: waiting } = member;
  const slot = (_, index) => h(index < busy ? "span.running" : "span");
  return h(
    ".member",
    { title: `${member.name}, version ${member.version}` },
    h(
      ".row",
      h("h3", member.role === "leaf" ? "Leaf" : "Mixer"),
      member.draining && badge("warning", "draining"),
      h("span.soft.push", host(member.address)),
    ),
    h(
      "div",
      reading("Slots", `${busy} of ${slots} busy${waiting ? `, ${waiting} waiting` : ""}`),
      h(".slots", Array.from({ length: slots }, slot)),
    ),
    gauge("Memory", member.used_memory, member.memory),
    member.role === "leaf" &&
      (member.cache_size
        ? gauge("Shard cache", member.cache_bytes, member.cache_size)
        : reading("Shard cache", "reads in place")),
  );
}

const reading = (label, value) => h(".row", h("span.soft", label), h("span.push", value));

function gauge(label, used, capacity) {
  return h("div", reading(label, `${size(used)} of ${size(capacity)}`), meter(used / capacity));
}
