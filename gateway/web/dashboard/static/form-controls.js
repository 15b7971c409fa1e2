// The controls of the settings form. Each takes a setting, its value and what to do with a new one.
"use strict";

const controls = {
  labelled({ label, hint }, control) {
    const note = hint && make("span", { className: "hint", id: `hint-${(controls.count += 1)}` }, hint);
    if (note) control.setAttribute("aria-describedby", note.id);
    return make("div", { className: "control" }, make("label", {}, label, control), note);
  },
  count: 0,

  text(setting, value, write) {
    const isLong = setting.type === "template" || setting.type === "feel";
    const control = make(isLong ? "textarea" : "input", {
      value: value ?? "",
      className: ["feel", "name", "url"].includes(setting.type) ? "mono" : "",
      spellcheck: ["template", "text"].includes(setting.type),
      placeholder: setting.placeholder ?? "",
      ariaRequired: setting.required ? "true" : null,
      onchange: () => write(control.value.trim() || undefined),
    });
    if (isLong) control.rows = setting.type === "feel" ? 1 : 2;
    return controls.labelled(setting, control);
  },

  // `options` maps values to their labels. A value from a file is kept even if it is none of them.
  choice(setting, value = "", write, options) {
    const entries = Object.entries(value in options ? options : { [value]: value || "Choose one", ...options });
    const control = make(
      "select",
      { onchange: () => write(control.value || undefined) },
      ...entries.map(([key, text]) => new Option(text, key, false, key === value)),
    );
    return controls.labelled(setting, control);
  },

  tick(label, checked, write) {
    const box = make("input", { type: "checkbox", checked, onchange: () => write(box.checked) });
    return make("label", { className: "tick" }, box, label);
  },

  ticks({ label, choices }, value, write) {
    const chosen = new Set((value ?? "").toLowerCase().split(/[\s,;]+/).filter(Boolean));
    const boxes = [...new Set([...chosen, ...choices])].map((choice) =>
      controls.tick(choice, chosen.has(choice), (isOn) => {
        chosen[isOn ? "add" : "delete"](choice);
        write([...chosen].join(", ") || undefined);
      }),
    );
    return make("fieldset", {}, make("legend", {}, label), make("div", { className: "tick-list" }, ...boxes));
  },

  button: (label, onclick, look = "") =>
    make("button", { type: "button", className: `button small ${look}`, onclick }, label),

  folded: (title, open, ...parts) =>
    make("details", { open }, make("summary", {}, title), make("div", { className: "stack" }, ...parts)),

  note: (text) => make("p", { className: "hint" }, text),
};
