// What every diagram shares, and the read-only one with its marks.
"use strict";

const DIAGRAM_FONT = { fontFamily: getComputedStyle(document.body).fontFamily, fontSize: 12 };
const DIAGRAM_COLOURS = { defaultFillColor: "var(--paper)", defaultStrokeColor: "var(--ink)" };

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
  const canvas = diagram.get("canvas");
  // Colours from another modeller were chosen for white paper.
  diagram.on(["shape.added", "connection.added"], ({ element }) => {
    const colours = ["bioc:fill", "bioc:stroke", "color:background-color", "color:border-color"];
    if (colours.some((name) => element.di?.get(name)) || element.di?.label?.get("color:color")) {
      canvas.addMarker(element, "own-colours");
    }
  });
  frame.querySelector(".zoom").addEventListener("click", ({ target }) => {
    const step = { in: 1, out: -1 }[target.dataset.zoom];
    if (step) diagram.get("zoomScroll").stepZoom(step);
    else fit(canvas);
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

async function showViewer(frame) {
  // The wheel is left to the page, which scrolls past the diagram.
  const diagram = openBpmn(frame, { zoomScroll: { enabled: false } }, fitDiagram);
  try {
    await diagram.importXML(frame.dataset.xml);
  } catch {
    const notice = "This file has no drawing: it does not say where its elements are.";
    return frame.replaceWith(make("p", { className: "notice" }, notice));
  }
  const canvas = diagram.get("canvas");
  const fitFrame = () => {
    const { inner } = canvas.viewbox();
    const scale = Math.min(1, (frame.clientWidth - 48) / inner.width) || 1;
    frame.style.height = `${Math.min(620, Math.max(200, inner.height * scale + 90))}px`;
    fitDiagram(canvas);
  };
  drawMarks(diagram, JSON.parse(frame.dataset.marks));
  new ResizeObserver(() => requestAnimationFrame(fitFrame)).observe(frame);
  diagram.on("root.set", () => requestAnimationFrame(fitFrame));
  fitFrame();
}

document.querySelectorAll(".viewer").forEach(showViewer);
