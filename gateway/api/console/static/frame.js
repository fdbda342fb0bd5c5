// What surrounds every view: the navigation, the live switch and the state of the config.

import { h } from "./dom.js";
import { ago, moment } from "./format.js";
import { card, empty, href, link } from "./parts.js";
import { brand } from "./views/sign-in.js";

export const mayOpen = (view, { admin, manage_keys }) => admin || view.public || (view.forManagers && manage_keys);

export function navigation(views, current, session, signOut) {
  const { key, user, keys_required, pending, config } = session;
  const listed = Object.entries(views).filter(([, view]) => !view.parent && mayOpen(view, session));
  return h("aside.side",
    brand(),
    h("nav", { "aria-label": "Views" }, listed.map(([name, { icon, title }]) =>
      h("a", { href: href(name), "aria-current": name === current && "page" },
        h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d: icon })),
        title,
        name === "approvals" && h("span.count", { class: !pending && "unseen" }, pending > 99 ? "99+" : pending || "")))),
    config && h("p.loaded.quiet.fine.wide", { title: moment(config.loaded_at) },
      `Config loaded ${ago(config.loaded_at)}`),
    h(".account", keys_required
      ? [h("span", user ?? key), h("button.small", { onclick: signOut }, "Sign out")]
      : h("span.quiet", "Loopback, no keys")));
}

export function liveSwitch({ paused, held, error, session }, onclick) {
  const [tone, text] = paused || held ? ["plain", "Paused"]
    : error ? ["bad", "Retrying"]
    : session.config?.problems.length ? ["bad", "Edit refused"]
    : ["good", "Live"];
  return h("button.live", { class: tone, title: paused ? "Resume updates" : "Pause updates", onclick }, text);
}

export const refusedEdit = ({ config }) => config?.problems.length > 0 &&
  h(".notice.bad.refused", { role: "alert" },
    h("strong", "An edit was refused. "),
    `This replica serves what it loaded ${ago(config.loaded_at)}, on ${moment(config.loaded_at)}.`,
    config.problems.map(({ file, line, field, message }) =>
      h("p", h("code", `${file}:${line}`), " ", field && [h("b", field), ": "], message)));

export const needsAdmin = ({ key, user }, signOut) => card("No access", null,
  empty("This page needs an admin key",
    `You are signed in as ${user ?? key}, which is not one. It may open `, link("approvals", {}, "approvals"), "."),
  h(".actions", h("span.quiet", "Signing in again leads back here."),
    h("button", { onclick: signOut }, "Use another key")));
