// One held call: what it will do and for whom, the controls that decide it, and how it ended.

import { now, send } from "../api.js";
import { h, reload, repaint } from "../dom.js";
import { ago, exact, fields, moment, span } from "../format.js";
import { badge, block, facts, link } from "../parts.js";

const FOLD_PAST = { characters: 240, lines: 5 };
const MAX_REASON = 2000;
const USUAL_SEND_MS = 700;
const UNSEEN = /(?![\n\t]|\r\n)[\p{Cc}\p{Cf}\p{Default_Ignorable_Code_Point}]/gu;
const ENDINGS = { ok: "Approved and sent", failed: "Approved, but it failed", unknown: "Approved, outcome unknown" };

const decisions = new Map(); // made on this page: { sending }, { error } or { answer }

/** Green only once the call has succeeded. */
export function verdict({ status, outcome, detached, caller_waiting }) {
  if (status === "pending") return badge("queued", "Waiting");
  if (status !== "approved") return badge(status, status[0].toUpperCase() + status.slice(1));
  if (!outcome && (detached || caller_waiting)) return badge("queued", "Approved, no result yet");
  if (!outcome) return badge("queued", "Approved, but its caller left");
  return Object.hasOwn(ENDINGS, outcome) ? badge(outcome, ENDINGS[outcome]) : badge("denied", "Approved, not sent");
}

/** Spells out the characters that are invisible or reorder text: an approver must read what will really be sent. */
export const unmasked = (text) => text.replace(UNSEEN, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

async function decide({ id, caller }, approve, reason, key) {
  decisions.set(id, { sending: true });
  repaint();
  try {
    const request = { body: { approve, reason: reason || undefined }, key, query: { user: caller.user } };
    decisions.set(id, { answer: await (await send(`v1/approvals/${encodeURIComponent(id)}`, request)).json() });
  } catch (error) {
    decisions.set(id, { error });
  }
  repaint();
  reload();
  setTimeout(reload, USUAL_SEND_MS);
}

function argument([name, value]) {
  const text = unmasked(value);
  const start = text.slice(0, FOLD_PAST.characters).split("\n", FOLD_PAST.lines).join("\n");
  return h("div", h("dt", unmasked(name)), h("dd", start === text ? h("pre", text) : h("details.folded",
    h("summary", h("pre", start, "…"), h("span.more", `All ${exact(text.length)} characters`)), h("pre", text))));
}

function controls(approval, key) {
  const { sending, error } = decisions.get(approval.id) ?? {};
  const onclick = (approve) => ({ target }) =>
    decide(approval, approve, target.parentNode.querySelector("input").value, key);
  const deciders = approval.deciders === "caller" ? "the key that asked" : approval.deciders.join(" or ");
  const notOwn = /\bgroup:/.test(deciders) && " Nobody may decide their own call.";
  const hasLeft = !approval.detached && !approval.caller_waiting;
  return [
    error ? h("p.standing-now.bad", { role: "alert" }, error.message)
      : h("p.standing-now", { class: hasLeft ? "warn" : "quiet" }, approval.summary),
    !approval.may_decide ? h("p", `Only ${deciders} may decide this.`, notOwn) : h(".buttons",
      h("input", { "aria-label": "Reason", placeholder: "Reason (optional)", maxlength: MAX_REASON }),
      h("button", { disabled: sending, onclick: onclick(false) }, "Deny"),
      h("button.primary", { disabled: sending, onclick: onclick(true) }, "Approve")),
  ];
}

function ending(approval) {
  const { summary, cause, decided_by, decided_at, reason, status } = approval;
  return h(".ending", { role: "status" },
    h("p", verdict(approval), " ", summary, cause && ` Cause: ${cause}.`),
    decided_by && h("p.quiet",
      `${status === "denied" ? "Denied" : "Approved"} by ${decided_by} on ${moment(decided_at)}.`,
      reason && ` “${reason}”`),
    decisions.get(approval.id)?.error?.status === 409 && h("p.warn", "Your decision came too late to count."));
}

/** `key` decides it, if that is not the key that is signed in. A card has the same height before and after it ends. */
export function approvalCard(listed, key, { admin } = {}) {
  const answer = listed.status === "pending" && decisions.get(listed.id)?.answer;
  const approval = answer ? { ...listed, ...answer, request: listed.request, arguments: listed.arguments } : listed;
  const { id, name, caller, request, request_id } = approval;
  const open = approval.status === "pending";
  const given = fields(approval.arguments);
  return h("section.card.approval", { key: id, class: open && "open" },
    h("header", h("h2", h("code", name), " for ", unmasked(caller.user ?? `key ${caller.key}`)),
      h(".aside", open ? `Expires in ${span(approval.expires_at - now())}` : `Asked ${ago(approval.created_at)}`)),
    h(".body",
      approval.description && h("p.two-lines.quiet", approval.description),
      approval.target && h("p", h("code", unmasked(approval.target))),
      given.length > 0 && h("dl.arguments", given.map(argument)),
      h("details.folded",
        h("summary", h("span.more", `The whole request, from key ${caller.key}`)),
        block("What is sent", unmasked(request)),
        facts({
          Team: caller.team,
          Asked: moment(approval.created_at),
          Run: admin ? link("run", { id: request_id }, h("code", request_id)) : h("code", request_id),
          Approval: link("approval", { id }, h("code", id)),
        }))),
    h("footer", open ? controls(approval, key) : ending(approval)));
}
