// What every diagram shares, and the read-only one with its marks.
"use strict";

const DIAGRAM_FONT = { fontFamily: getComputedStyle(document.body).fontFamily, fontSize: 12 };
const DIAGRAM_COLOURS = { defaultFillColor: "var(--paper)", defaultStrokeColor: "var(--ink)" };
const OWN_COLOURS = ["bioc:fill", "bioc:stroke", "color:background-color", "color:border-color"];
// Below this, labels cannot be read.
const LEGIBLE_SCALE = 0.6;

function make(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Never larger than life, and clear of the palette and the watermark.
function fitDiagram(canvas, left = 24) {
  const [top, right, bottom] = [28, 24, 48];
  canvas.resized();
  const { inner, outer } = canvas.viewbox();
  const [width, height] = [outer.width - left - right, outer.height - top - bottom];
  if (width <= 0 || height <= 0) return;
  const scale = Math.max(0.2, Math.min(1, width / inner.width, height / inner.height));
  canvas.viewbox({
    x: inner.x + inner.width / 2 - (left + width / 2) / scale,
    y: inner.y + inner.height / 2 - (top + height / 2) / scale,
    width: outer.width / scale,
    height: outer.height / scale,
  });
}

function openBpmn(frame, options, fit) {
  const diagram = new BpmnJS({
    container: frame.querySelector(".canvas"),
    bpmnRenderer: DIAGRAM_COLOURS,
    textRenderer: { defaultStyle: DIAGRAM_FONT, externalStyle: DIAGRAM_FONT },
    ...options,
  });
  frame.querySelector(".zoom").addEventListener("click", ({ target }) => {
    const step = { in: 1, out: -1 }[target.dataset.zoom];
    if (step) diagram.get("zoomScroll").stepZoom(step);
    else fit(diagram.get("canvas"));
  });
  return diagram;
}

function drawMarks(diagram, marks) {
  const [canvas, overlays, elements] = ["canvas", "overlays", "elementRegistry"].map((name) =>
    diagram.get(name),
  );
  for (const [id, { tone, label, heat }] of Object.entries(marks)) {
    const element = elements.get(id);
    if (!element) continue;
    if (tone) canvas.addMarker(element, `mark-${tone}`);
    if (heat) {
      canvas.addMarker(element, "mark-heat");
      elements.getGraphics(element).style.setProperty("--heat", heat);
    }
    if (label) {
      overlays.add(element, {
        position: { top: 0, left: element.width / 2 || 0 },
        html: make("span", { className: `badge mark ${tone ?? ""}` }, label),
        scale: { min: 0.85, max: 1 },
      });
    }
  }
}

// For a narrow screen: where an instance waits, or else the start.
function zoomToWhatMatters(diagram) {
  const canvas = diagram.get("canvas");
  const { inner, outer } = canvas.viewbox();
  const [width, height] = [outer.width / LEGIBLE_SCALE, outer.height / LEGIBLE_SCALE];
  const marked = diagram.get("elementRegistry").find((element) =>
    canvas.findRoot(element) === canvas.getRootElement() &&
    ["mark-active", "mark-failed"].some((marker) => element.width && canvas.hasMarker(element, marker)),
  );
  const centre = (start, size, whole, room) =>
    Math.max(whole - 40, marked ? start + size / 2 - room / 2 : -Infinity);
  canvas.viewbox({
    x: centre(marked?.x, marked?.width, inner.x, width),
    y: inner.height < height ? inner.y - 40 : centre(marked?.y, marked?.height, inner.y, height),
    width,
    height,
  });
}

async function showViewer(frame) {
  // The wheel is left to the page, which scrolls past the diagram.
  const diagram = openBpmn(frame, { zoomScroll: { enabled: false } }, fitDiagram);
  // A file's own colours would hide the marks, or pass for them.
  diagram.on("import.parse.complete", ({ definitions }) => {
    for (const drawn of definitions?.diagrams?.flatMap(({ plane }) => plane?.planeElement ?? []) ?? []) {
      for (const name of OWN_COLOURS) drawn.set(name, undefined);
      drawn.label?.set("color:color", undefined);
    }
  });
  try {
    await diagram.importXML(frame.dataset.xml);
  } catch {
    const notice = "This file has no drawing: it does not say where its elements are.";
    return frame.replaceWith(make("p", { className: "notice" }, notice));
  }
  const canvas = diagram.get("canvas");
  const fitFrame = () => {
    const { inner } = canvas.viewbox();
    const fitting = Math.min(1, (frame.clientWidth - 48) / inner.width) || 1;
    const scale = Math.max(LEGIBLE_SCALE, fitting);
    frame.style.height = `${Math.min(620, Math.max(200, inner.height * scale + 90))}px`;
    fitDiagram(canvas);
    if (fitting < scale && canvas.getSize().width) zoomToWhatMatters(diagram);
  };
  // bpmn-js pans for a mouse only.
  frame.addEventListener("pointermove", ({ pointerType, movementX, movementY }) => {
    if (pointerType === "touch") canvas.scroll({ dx: movementX, dy: movementY });
  });
  drawMarks(diagram, JSON.parse(frame.dataset.marks));
  new ResizeObserver(() => requestAnimationFrame(fitFrame)).observe(frame);
  diagram.on("root.set", () => requestAnimationFrame(fitFrame));
  fitFrame();
}

const showViewers = () => document.querySelectorAll(".viewer").forEach(showViewer);
document.addEventListener("updated", showViewers);
showViewers();
