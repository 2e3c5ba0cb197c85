// What takes a failure to a tracker: its group's script and report, and the commands that make them.
"use strict";

/**
 * @param {Group} group
 * @param {Evidence} evidence of its smallest case
 */
function reproParts(group, { script, report }, unfolded = false) {
  const text = (title, what, content, look, open) =>
    h(
      "div.copyable",
      folded(
        `${what} ${group.smallestCase.run.key} ${group.name}`,
        title,
        () => h(`pre.${look}`, { tabindex: 0 }, content),
        open,
      ),
      copyButton(what, content, `Copy ${what}`),
    );
  return [
    script ? text("Script", "script", script, "script", unfolded) : noScript(group),
    report && text("Bug report, in Markdown", "report", report, "report", false),
    !script && commandLine("Write a script", "repro command", group.repro),
    !report && commandLine("Write a bug report", "issue command", group.issue),
  ];
}

/** @param {Group} group */
function noScript(group) {
  return h(
    "p.small.muted.message",
    group.no_script ? `No script: ${group.no_script}` : "The run stored no script.",
  );
}
