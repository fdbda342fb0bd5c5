// One entry of the audit trail: a line that says what happened, which opens to all that was recorded.

import { h } from "../dom.js";
import { moment } from "../format.js";
import { badge, block, facts, link, quiet } from "../parts.js";
import { unmasked } from "./approval-card.js";

// An approval is not green: only its write's own entry says whether anything was sent.
const TONE_OF = { approved: "running", expired: "denied" };
const MEANINGS = {
  ok: "The API accepted it.",
  failed: "It failed, and changed nothing.",
  unknown: "It is under way, or may have been made.",
  not_sent: "It was stopped before it left.",
};

const named = (name) => h("code", unmasked(name));
const forWhom = ({ user, key }) => [user && [" for ", unmasked(user)], quiet(" with key ", key)];
const changed = ({ changes }) => changes.length > 0 && quiet(": ", changes.join(", "));

const SENTENCES = {
  write: (entry) => [named(entry.tool), forWhom(entry)],
  approval: (entry) => [named(entry.tool), forWhom(entry),
    entry.approval?.decided_by && `, decided by ${entry.approval.decided_by}`],
  key: (entry) => [named(entry.key), entry.by ? ` by ${entry.user ?? entry.by}` : " in the config", changed(entry)],
  config: (entry) => ["The config", changed(entry)],
};

const details = ({ approval, request, request_id, ...entry }) => h(".body",
  entry.kind === "write" && h("p", MEANINGS[entry.status]),
  block("Request", request && unmasked(`${request.method} ${request.url ?? ""}`)),
  block("Arguments", entry.arguments && unmasked(JSON.stringify(entry.arguments, null, 2))),
  facts({
    Time: entry.time,
    Team: entry.team,
    User: entry.user && [unmasked(entry.user), entry.user_verified === false && quiet(" (not verified)")],
    "With key": entry.by,
    "Decided by": approval?.decided_by,
    Reason: approval?.reason,
    Source: entry.source,
    Run: request_id && link("run", { id: request_id }, h("code", request_id)),
    Call: entry.call_id && named(entry.call_id),
    Approval: approval && link("approval", { id: approval.id }, h("code", approval.id)),
    Entry: h("code", entry.id),
  }));

export function entryRow(entry) {
  const { id, kind, status, time, http_status } = entry;
  const text = [status.replace("_", " "), http_status].filter(Boolean).join(" ");
  return h("details.entry", { key: id },
    h("summary",
      h("time.quiet", { datetime: time }, moment(Date.parse(time) / 1000)),
      h("span.quiet", kind),
      h("span", badge(TONE_OF[status] ?? status, text)),
      h("span.what", SENTENCES[kind](entry))),
    details(entry));
}
