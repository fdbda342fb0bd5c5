import { read } from "../api.js";
import { exportButton } from "../controls.js";
import { h, repaint } from "../dom.js";
import { NONE, ago, moment, plural } from "../format.js";
import { card, choices, empty, link, quiet, searchBox, table } from "../parts.js";
import { approvalCard, unmasked, verdict } from "./approval-card.js";

const TABS = { "": "Waiting", decided: "Decided" };
const STATUSES = { "": "Any", approved: "Approved", denied: "Denied", expired: "Expired", withdrawn: "Withdrawn" };

// While the list is on screen a card keeps its place, and new ones go last, so none can slide under the pointer.
const listed = new Map();
const hasEnded = ({ status }) => status !== "pending";

function clearEnded() {
  for (const approval of listed.values()) if (hasEnded(approval)) listed.delete(approval.id);
  repaint();
}

addEventListener("arrive", () => listed.clear());
addEventListener("visibilitychange", () => document.hidden && clearEnded());

async function loadWaiting() {
  const { approvals, more } = await read("approvals");
  const pending = new Set(approvals.map(({ id }) => id));
  const unsettled = [...listed.values()].filter(({ id, outcome }) => !outcome && !pending.has(id));
  const settled = await Promise.all(unsettled.map(async (was) => (await read("approval", { id: was.id })).approval ??
    { ...was, status: "gone", outcome: "gone", summary: "This key can no longer see it." }));
  for (const approval of [...approvals.toSorted((a, b) => b.may_decide - a.may_decide), ...settled]) {
    const known = listed.get(approval.id);
    if (!known || !hasEnded(known) || hasEnded(approval)) listed.set(approval.id, approval); // loads may overtake
  }
  return { more };
}

function waiting(tabs, { more }, session) {
  const approvals = [...listed.values()];
  const ended = approvals.filter(hasEnded).length;
  return [
    h(".toolbar", tabs, h("button", { class: !ended && "unseen", onclick: clearEnded }, `Clear ${ended} ended`)),
    approvals.map((approval) => approvalCard(approval, undefined, session)),
    more && h(".notice", "Only the newest are listed. Older ones appear here as these are decided."),
    !approvals.length && card("Pending calls", null, empty("Nothing is waiting",
      "A call to a tool with ", h("code", "approval:"), " is held here until a key decides it.")),
  ];
}

const asked = ({ created_at }) => h("span.quiet", { title: moment(created_at) }, ago(created_at));

const decided = (tabs, { approvals = [], more }, { q = "", status = "", change }) => [
  h(".toolbar", tabs,
    searchBox("Tool, key, user, decider or argument", q, (q) => change({ q })),
    choices("Status", STATUSES, status, (status) => change({ status }))),
  card("Decided calls",
    approvals.length > 0 && h(".export", `${more ? "the latest " : ""}${plural(approvals.length, "call")}`,
      exportButton("approvals.csv", "console/api/decided", { q, status })),
    !approvals.length ? empty("None found", "An approval is kept for 7 days past its timeout.") : table([
      ["Tool", ({ id, name }) => link("approval", { id }, h("code", name)), "name"],
      ["For", ({ caller }) => unmasked(caller.user ?? `key ${caller.key}`), "name"],
      ["Ending", verdict, "wrap"],
      ["Decided by", ({ decided_by }) => decided_by ?? quiet(NONE), "name wide"],
      ["Reason", ({ reason }) => quiet(reason), "fill wider"],
      ["Asked", asked, "number wide"],
    ], approvals, ({ id }) => id)),
];

export default {
  title: "Approvals",
  icon: "M10 2.5 4 5v5c0 3.5 2.5 6 6 7.5 3.5-1.5 6-4 6-7.5V5zM7.5 10l2 2 3-4",
  public: true,
  steady: true,
  load: ({ tab, q, status }) => (tab === "decided" ? read("decided", { q, status }) : loadWaiting()),
  render(data, query, session) {
    const tab = query.tab === "decided" ? query.tab : "";
    const tabs = choices("Kind of approval", TABS, tab, (tab) => query.open({ tab }));
    return tab ? decided(tabs, data, query) : waiting(tabs, data, session);
  },
};
