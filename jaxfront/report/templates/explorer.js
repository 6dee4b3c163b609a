const explorer = document.getElementById("explorer");
const [trackList, slider] = ["track", "slider"].map((id) => document.getElementById(id));
const ring = document.createElementNS("http://www.w3.org/2000/svg", "circle");
ring.id = "ring";
if (data.positions) document.querySelector("figure svg").append(ring);

function showStep() {
  const track = data.tracks[trackList.selectedIndex];
  const step = track.steps[slider.valueAsNumber];
  explorer.querySelector("label").textContent = track.name;
  explorer.querySelector("output").value = slider.ariaValueText = track.values[slider.valueAsNumber];
  document.getElementById("saved").hidden = slider.valueAsNumber !== track.initial;
  explorer.querySelectorAll("table").forEach((table, index) => {
    const values = data.cells[index][step].flat();
    table.querySelectorAll("td[data-heading]").forEach((cell, position) => (cell.textContent = values[position]));
  });
  explorer.querySelectorAll("td.bars span").forEach((bar, row) => bar.style.setProperty("--length", data.bars[step][row]));
  if (data.positions) {
    const [cx, cy] = data.positions[step];
    for (const [name, value] of Object.entries({ cx, cy, r: 9 })) ring.setAttribute(name, value);
  }
}

function selectTrack() {
  const track = data.tracks[trackList.selectedIndex];
  slider.max = track.steps.length - 1;
  slider.value = track.initial;
  showStep();
}

trackList.addEventListener("change", selectTrack);
slider.addEventListener("input", showStep);
// After Back, a browser may restore the controls once this script has run.
window.addEventListener("pageshow", showStep);
showStep();
