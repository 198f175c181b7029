// What every page does: draw its charts, keep them fitted to the window and its colours, and switch the target.

const payload = JSON.parse(document.getElementById('payload').textContent);
const darkness = matchMedia('screen and (prefers-color-scheme: dark)');
const charts = new Map();  // by element
const MOST_SVG_MARKS = 800;  // more are quicker on a canvas
const ERRORS_ONLY = 1;  // Vega would warn of each empty layer
let drawing = Promise.resolve();

const one = (selector, within = document) => within.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Users' text only ever becomes a text node.
function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function rowsOf(columns) {
  const names = Object.keys(columns);
  return (columns[names[0]] ?? []).map((_, row) => Object.fromEntries(names.map(name => [name, columns[name][row]])));
}

// Draw a figure in a place, or change the data and the parameters of the one that is there.
function draw(place, figure, onClick) {
  if (!charts.has(place)) charts.set(place, {figure: {...figure, data: {}, parameters: {}}, changed: {}, onClick});
  const chart = charts.get(place);
  Object.assign(chart.figure.parameters, figure.parameters);
  Object.assign(chart.figure.data, figure.data);
  Object.assign(chart.changed, figure.data);
  return refresh(place);
}

// Requests wait their turn, and those that pile up, as from a slider, are served as one.
function refresh(place) {
  const chart = charts.get(place);
  if (chart.isDue) return drawing;
  chart.isDue = true;
  document.body.ariaBusy = true;
  const turn = drawing = drawing.then(async () => {
    chart.isDue = false;
    if (place.clientWidth) await render(place, chart);
    await new Promise(resume => setTimeout(resume));  // lets the browser paint
  }).catch(reportError).then(() => { if (turn === drawing) document.body.ariaBusy = false; });
  return turn;
}

async function render(place, chart) {
  const {figure, changed} = chart, spec = payload.specs[figure.chart];
  const parameters = {...figure.parameters, theme: payload.themes[+darkness.matches]};
  const isPadded = spec.autosize.type === 'none';
  const width = place.clientWidth - (isPadded ? spec.padding.left + spec.padding.right : 0);
  const names = [spec, ...spec.layer].filter(part => part.data).map(({data}) => data.name);
  chart.changed = {};
  if (chart.width === width && chart.theme === parameters.theme) {
    for (const [name, columns] of Object.entries(changed)) if (names.includes(name)) chart.view.data(name, rowsOf(columns));
    for (const [name, value] of Object.entries(figure.parameters)) chart.view.signal(name, value);
    return chart.view.runAsync();
  }
  const datasets = Object.fromEntries(names.map(name => [name, rowsOf(figure.data[name] ?? {})]));
  const params = spec.params.map(({name, value}) => ({name, value: parameters[name] ?? value}));
  const renderer = datasets.nodes?.length > MOST_SVG_MARKS ? 'canvas' : 'svg';
  chart.finalize?.();
  // With `ast`, expressions are interpreted, and the page can forbid eval.
  const {view, finalize} = await vegaEmbed(
    place, {...spec, width, height: figure.height ?? spec.height, datasets, params},
    {actions: false, ast: true, mode: 'vega-lite', renderer, logLevel: ERRORS_ONLY});
  Object.assign(chart, {view, finalize, width, theme: parameters.theme});
  if (chart.onClick) view.addEventListener('click', (_, item) => chart.onClick(item?.datum));
}

function start() {
  const explorer = payload.explorer && startExplorer(payload.explorer);

  function showTarget(target) {
    for (const part of all('[data-target]')) part.hidden = +part.dataset.target !== target;
    document.title = one('[data-target]:not([hidden]) h1').textContent;
    explorer?.showTarget(target);
    for (const place of all('[data-figure]')) if (place.clientWidth) draw(place, payload.figures[place.dataset.figure]);
  }

  for (const table of all('.cards')) {
    const labels = all('th', table).map(heading => heading.textContent);
    for (const cell of all('td', table)) cell.dataset.label = labels[cell.cellIndex];
  }
  const choice = one('#target');
  if (choice) Object.assign(choice, {selectedIndex: payload.target, onchange: () => showTarget(choice.selectedIndex)});
  showTarget(payload.target);
  for (const button of all('[data-choose]')) button.onclick = () => {
    const [target, node, lead] = button.dataset.choose.split(' ').map(Number);
    if (choice) showTarget(choice.selectedIndex = target);
    if (lead !== undefined) explorer.chooseLead(lead);
    explorer.chooseNode(node);
    one('#series').scrollIntoView({block: 'nearest'});
  };

  let width = one('main').clientWidth;
  new ResizeObserver(() => {
    if (width === one('main').clientWidth) return;
    if (!width) showTarget(choice?.selectedIndex ?? 0);  // it was opened out of sight, as in a closed tab of a notebook
    width = one('main').clientWidth;
    [...charts.keys()].forEach(refresh);
  }).observe(one('main'));
  darkness.onchange = () => [...charts.keys()].forEach(refresh);
}
