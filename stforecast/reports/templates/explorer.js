// The part of a page in which one chooses a node, a lead and a period. explorer.py writes its data.

const NO_VALUE = 65535, ROWS_AT_ONCE = 100;

function bytesOf(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes.buffer;
}

function decimal(value, decimals) {
  const rounded = value.toFixed(Math.min(decimals, 100)), [whole, part] = (+rounded ? rounded : rounded.replace('-', '')).split('.');
  return whole.replace(/\B(?=(\d{3})+$)/g, ',') + (part ? '.' + part : '');
}

const byName = new Intl.Collator(undefined, {numeric: true}).compare;
const plain = text => text.normalize('NFKD').replace(/[\u0300-\u036f]/g, '').toLowerCase();

function startExplorer(data) {
  const count = data.names.length, rowOfNode = new Map(data.tracked.map((node, row) => [node, row]));
  const state = {node: payload.node, lead: Math.max(data.leads.length - 1, 0), order: data.order, sign: data.sign, rows: ROWS_AT_ONCE};
  const seriesPlace = one('#series .chart'), mapPlace = one('#map .chart'), mapChoice = one('#map select'), list = one('#explorer .list');
  const lengthChoice = one('#period select'), startChoice = one('#period input'), cursor = element('div', {id: 'cursor'});
  let target, shown;  // `shown` has the numbers of each step that the series has in view

  const titled = text => text.replace('{lead}', data.leads[state.lead]);
  const withoutId = node => data.names[node].slice(0, -` (${data.ids[node]})`.length);
  const link = node => element(
    'button', {title: data.names[node], onclick: () => chooseNode(node)}, data.ids.length && withoutId(node) || data.names[node]);

  function valueOf(measure, node) {
    measure.numbers ??= new (measure.size === 8 ? Float64Array : Float32Array)(bytesOf(measure.values));
    return measure.numbers[(measure.numbers.length > count ? state.lead * count : 0) + node];
  }

  function textOf(measure, node, withUnit) {
    const value = valueOf(measure, node);
    if (measure.words) return measure.words[value];
    if (!Number.isFinite(value)) return '–';
    if (measure.kind === 'count') return decimal(value, 0);
    if (measure.kind === 'level' || measure.kind === 'error') {
      const more = measure.kind === 'error' && value > 0 && value < 10 ** -measure.decimals ? 2 : 0;  // of a quiet node
      return decimal(value, measure.decimals + more) + (withUnit ? target.unit : '');
    }
    return (measure.kind === 'skill' && value > 0 ? '+' : '') + decimal(100 * value, 1) + '%';
  }

  // The chosen node's readings, and its forecasts at the chosen lead, by their step's position.
  function track() {
    const row = rowOfNode.get(state.node), points = new Map();
    if (row === undefined) return {points};
    target.counts ??= new Uint16Array(bytesOf(target.tracks));
    const power = target.powers[row], start = row * target.counts.length / data.tracked.length;
    const value = at => target.counts[start + at] === NO_VALUE ? null : +`${target.offsets[row] + target.counts[start + at]}e${power}`;
    const lead = data.forecastRows.length > 1 ? state.lead : 0, steps = data.forecastRows[lead];
    data.readingRows.forEach((step, at) => points.set(step, {reading: value(at)}));
    steps.forEach((step, at) => {
      const [low, y, high] = [0, 1, 2].map(part => value(data.readingRows.length + 3 * (lead * steps.length + at) + part));
      points.set(step, {...points.get(step), low, y, high});
    });
    return {points, decimals: Math.max(-power - 1, 0)};
  }

  function showSeries() {
    const {points, decimals} = track(), last = data.steps.at(-1);
    const isUnread = data.leadSteps.length > 0 && [...points.values()].every(point => point.reading == null);  // as a place is
    const length = !isUnread && +lengthChoice.value || last - data.steps[0];
    startChoice.max = last - data.steps[0] - length;
    startChoice.hidden = !+lengthChoice.value;
    startChoice.value = Math.min(state.start ?? Infinity, startChoice.max);
    const first = Math.max(data.steps[0] + +startChoice.value, isUnread ? data.steps[data.readingRows.at(-1)] ?? 0 : 0);
    const inView = [...data.steps.keys()].filter(at => data.steps[at] >= first && data.steps[at] <= first + length);
    const columns = (field, ...more) => {
      const steps = inView.filter(at => points.get(at)?.[field] !== undefined);
      const column = name => steps.map(at => points.get(at)[name]);
      return {x: steps.map(at => data.places[at]), y: column(field), ...Object.fromEntries(more.map(name => [name, column(name)]))};
    };
    const ends = [inView[0] ?? 0, inView.at(-1) ?? 0], {half} = data.series.parameters;
    const period = [data.places[ends[0]] - half, data.places[ends[1]] + half];
    const spans = target.spans.filter(([node, from, to]) => node === state.node && to >= period[0] && from <= period[1]);
    const hasAny = [...points.values()].some(point => (point.reading ?? point.y ?? null) !== null);
    const shaded = [...new Set(spans.map(span => span[3]))].join('; ');
    shown = {points, decimals, steps: inView.filter(at => (points.get(at)?.reading ?? points.get(at)?.y ?? null) !== null)};
    one('#series figcaption').replaceChildren(
      `${data.names[state.node]}: ${hasAny ? titled(target.title + data.caption) : 'its series is not in this page'}`,
      element('span', {className: 'quiet'}, shaded && ` · red: ${shaded}`));
    one('#period').hidden = !data.periods.length || isUnread;
    one('#period output').value = startChoice.ariaValueText = ends.map(at => data.times[at]).join(' to ');
    const rules = {x: (data.series.data.rules.x).filter(x => x >= period[0] && x <= period[1])};
    draw(seriesPlace, {
      ...data.series,
      data: {readings: columns('reading'), forecasts: columns('y', 'low', 'high'), rules, spans: {x: spans.map(span => span[1]), x2: spans.map(span => span[2])}},
      parameters: {...data.series.parameters, period, dots: target.dots},
    }).then(() => point(state.cursor));
  }

  // Move the cursor to the step at this position, and say its numbers.
  function point(at) {
    const view = charts.get(seriesPlace).view, readout = one('#readout');
    cursor.hidden = !view || !shown.steps.includes(state.cursor = at);
    if (cursor.hidden) return readout.textContent = 'Point at the chart, or give it the focus and use the arrow keys, to read its values.';
    const {reading, low, y, high} = shown.points.get(at), text = value => decimal(value, shown.decimals);
    const [, line, band] = data.series.parameters.legend, [left, top] = view.origin();
    readout.textContent = `${data.times[at]}: ` + [
      reading != null && `reading ${text(reading)}${target.unit}`,
      y != null && `${line} ${text(y)}${target.unit}`,
      band && low != null && `${band} ${text(low)} to ${text(high)}`,
    ].filter(Boolean).join(', ');
    Object.assign(cursor.style, {left: `${left + 2 + view.scale('x')(data.places[at])}px`, top: `${top + 2}px`, height: `${view.height()}px`});
    seriesPlace.append(cursor);
  }

  function showFacts() {
    one('#facts').replaceChildren(...target.measures.flatMap(measure => {
      const text = textOf(measure, state.node, true);
      return text && text !== '–' ? [element('div', {}, element('dt', {}, titled(measure.label)), element('dd', {}, text))] : [];
    }));
  }

  function heard() {
    return {'Its leaders, whose readings foretell its own:': data.leaders[state.node] ?? [], 'Its neighbours in the graph:': data.neighbours[state.node] ?? []};
  }

  function showMap() {
    if (!mapPlace) return;
    const measure = target.measures[mapChoice.value], label = titled(measure.label);
    const values = data.names.map((_, node) => valueOf(measure, node)).map(value => Number.isFinite(value) ? value : null);
    const tips = data.names.map((name, node) => `${name}\n${label}: ${textOf(measure, node, true)}`);
    for (const option of mapChoice.options) option.text = titled(target.measures[option.value].label);
    one('#map-lead').hidden = measure.numbers.length === count;
    one('#crosses').hidden = !values.includes(null) || data.ground.chart !== 'places dots';
    const nodes = {...data.ground.data.nodes, node: [...data.names.keys()], value: values, tip: tips};
    const fixed = charts.has(mapPlace) ? {} : data.ground.data;
    draw(mapPlace, {...data.ground, data: {...fixed, nodes}, parameters: {...data.ground.parameters, ...measure.colours}},
      datum => datum?.node !== undefined && chooseNode(datum.node));
  }

  function markOnMap() {
    const {x, y} = data.ground.data.nodes, node = state.node, others = Object.values(heard()).find(some => some.length) ?? [];
    const lines = {x: others.map(() => x[node]), y: others.map(() => y[node]), x2: others.map(other => x[other]), y2: others.map(other => y[other])};
    draw(mapPlace, {data: {chosen: {x: [x[node]], y: [y[node]]}, heard: lines}});
  }

  function showTable() {
    if (!list) return;
    const listed = [...target.measures.entries()].filter(([, measure]) => measure.listed), by = target.measures[state.order];
    const key = node => Number.isFinite(valueOf(by, node)) ? state.sign * valueOf(by, node) : Number.MAX_VALUE;
    const ranked = [...data.names.keys()].sort((a, b) => by ? key(a) - key(b) || a - b : state.sign * byName(data.names[a], data.names[b]));
    const focused = one('#nodes th:focus-within')?.cellIndex;
    const classOf = measure => `${measure.listed} ${measure.words ? 'text' : ''}`;
    const heading = (position, text, className = '') => element(
      'th', {className, scope: 'col', ariaSort: position === state.order ? (state.sign < 0 ? 'descending' : 'ascending') : null},
      element('button', {onclick() {
        Object.assign(state, {sign: position === state.order ? -state.sign : position < 0 ? 1 : -1, order: position});
        showTable();
      }}, text));
    one('#nodes thead tr').replaceChildren(
      heading(-1, data.noun[0].toUpperCase() + data.noun.slice(1)),
      ...listed.map(([position, measure]) => heading(position, titled(measure.label), classOf(measure))));
    all('#nodes th button')[focused]?.focus();
    one('#nodes tbody').replaceChildren(...ranked.slice(0, state.rows).map(node => element(
      'tr', {node, onclick: () => chooseNode(node)},
      element('td', {className: 'text'}, element('button', {}, data.names[node])),
      ...listed.map(([, measure]) => element('td', {className: classOf(measure)}, textOf(measure, node))))));
    one('#more').hidden = state.rows >= count;
    one('#listed').textContent = `${state.rows < count ? `${decimal(state.rows, 0)} of ` : ''}${data.counted}. A heading sorts them.`;
    markInTable();
  }

  // One row is a stop for the Tab key, and the arrow keys go on from it.
  function markInTable() {
    const rows = all('#nodes tbody tr'), chosen = rows.find(row => row.node === state.node);
    for (const row of rows) {
      row.className = row === chosen ? 'own' : '';
      one('button', row).tabIndex = row === (chosen ?? rows[0]) ? 0 : -1;
    }
    return chosen;
  }

  function showExamples() {
    const examples = [...target.examplesByLead.map(([label, nodes]) => [label, nodes[state.lead]]), ...target.examples];
    const focused = all('#examples button').indexOf(document.activeElement);
    one('#examples').replaceChildren(...(count > 1 ? examples : []).map(
      ([label, node]) => element('button', {ariaPressed: node === state.node, onclick: () => chooseNode(node)}, label)));
    all('#examples button')[focused]?.focus();
  }

  function showNode() {
    one('#node').value = '';
    one('#node').setCustomValidity('');
    showExamples();
    one('#heard').replaceChildren(...Object.entries(heard()).filter(([, nodes]) => nodes.length).map(
      ([label, nodes]) => element('p', {className: 'quiet'}, element('span', {}, label), ...nodes.map(link))));
    showSeries();
    showFacts();
    if (mapPlace) markOnMap();
    const row = list && markInTable();
    if (row && state.hasChosen) {  // scrollIntoView would move the page too
      const [own, frame, head] = [row, list, one('#nodes th')].map(part => part.getBoundingClientRect());
      if (own.top < head.bottom || own.bottom > frame.bottom) list.scrollTop += own.top - frame.top - frame.height / 2;
    }
  }

  function chooseNode(node, scrolls = true) {
    const wasInHeard = one('#heard :focus');
    Object.assign(state, {node, hasChosen: true});
    showNode();
    if (wasInHeard) seriesPlace.focus({preventScroll: true});
    if (scrolls && seriesPlace.getBoundingClientRect().top < -100) one('#series').scrollIntoView({behavior: 'smooth'});
  }

  function chooseLead(lead) {
    Object.assign(state, {lead, hasChosen: true});
    showLead();
  }

  function showLead() {
    for (const label of all('.lead')) {
      Object.assign(one('input', label), {max: Math.max(data.leads.length - 1, 0), value: state.lead, ariaValueText: data.leads[state.lead]});
      one('output', label).value = data.leads[state.lead] ?? '';
    }
    if (data.leadSteps.length) state.cursor = data.steps.indexOf(data.leadSteps[state.lead]);
    showSeries();
    showFacts();
    showExamples();
    showMap();
    showTable();
  }

  function showTarget(index) {
    target = data.targets[index];
    if (target.opening && !state.hasChosen) [state.node, state.lead] = target.opening;
    state.node ??= (target.examples.length === 3 ? target.examples[1] : target.examples[0])?.[1] ?? data.tracked[0];
    if (mapChoice && !mapChoice.length) {
      mapChoice.append(...[...target.measures.keys()].filter(at => !target.measures[at].words).map(value => element('option', {value})));
      mapChoice.value = (data.mapped + target.measures.length) % target.measures.length;
    }
    showLead();
    showNode();
  }

  for (const slider of all('.lead input')) slider.oninput = () => chooseLead(+slider.value);
  lengthChoice.append(element('option', {value: ''}, 'All'), ...data.periods.map(([text, value]) => element('option', {value}, text)));
  lengthChoice.onchange = showSeries;
  startChoice.oninput = () => { state.start = +startChoice.value; showSeries(); };

  const search = one('#node');
  search.addEventListener('focus', () => one('#names').append(...data.names.map(value => element('option', {value}))), {once: true});
  search.oninput = event => {  // a pick from the list is no typing, and needs no Enter
    search.setCustomValidity('');
    if (!/^(insert(Text|Composition|From)|delete)/.test(event.inputType) && data.names.includes(search.value)) search.onchange();
  };
  search.onchange = () => {
    const typed = plain(search.value), ids = data.ids.length ? data.ids : data.names, names = data.names.map(plain);
    const found = [  // an id or a whole name comes before a part of another
      ids.indexOf(search.value), data.names.indexOf(search.value), ids.map(plain).indexOf(typed),
      names.findIndex(name => name.startsWith(`${typed} (`)), names.findIndex(name => name.includes(typed)),
    ].find(node => node >= 0);
    if (found === undefined) search.setCustomValidity(`No ${data.noun} has such a name or id.`), search.reportValidity();
    else if (typed) chooseNode(found);
  };

  seriesPlace.onpointermove = seriesPlace.onpointerdown = event => {
    const view = charts.get(seriesPlace).view;
    if (!view || !shown.steps.length) return;
    const x = +view.scale('x').invert(event.clientX - seriesPlace.getBoundingClientRect().left - view.origin()[0] - 2);
    point(shown.steps.reduce((best, at) => Math.abs(data.places[at] - x) < Math.abs(data.places[best] - x) ? at : best));
  };
  seriesPlace.onkeydown = event => {
    const move = {ArrowLeft: -1, ArrowRight: 1, PageUp: -12, PageDown: 12, Home: -Infinity, End: Infinity}[event.key];
    if (!move) return;
    event.preventDefault();
    point(shown.steps[Math.max(0, Math.min(shown.steps.indexOf(state.cursor) + move, shown.steps.length - 1))]);
  };

  if (mapPlace) mapChoice.onchange = showMap;
  if (list) {
    one('#more').onclick = () => { state.rows *= 5; showTable(); };
    one('#nodes tbody').onkeydown = event => {
      const row = event.target.closest('tr'), next = {ArrowDown: row.nextSibling, ArrowUp: row.previousSibling}[event.key];
      if (!next) return;
      event.preventDefault();
      one('button', next).focus();
      chooseNode(next.node, false);
    };
  }
  return {showTarget, chooseNode, chooseLead};
}
