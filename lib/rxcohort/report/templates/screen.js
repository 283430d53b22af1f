"use strict";
const data = JSON.parse(document.getElementById("data").textContent);
const ROWS_AT_ONCE = 100;

function rowsOf(columns) {
  const names = Object.keys(columns);
  return columns[names[0]].map((_, id) => Object.fromEntries([["id", id], ...names.map((n) => [n, columns[n][id]])]));
}
const [drugs, outcomes, pairs, estimates, comparisons] =
  [data.drugs, data.outcomes, data.pairs, data.estimates, data.comparisons].map(rowsOf);
const count = (n) => n.toLocaleString("en-US");
const plain = (text) => text.toLowerCase().replaceAll(".", "").replaceAll("_", " ");
for (const drug of drugs) drug.words = plain(`${drug.drug_name} ${drug.drug}`);
for (const outcome of outcomes) outcome.words = plain(`${outcome.outcome_name} ${outcome.outcome}`);
for (const pair of pairs) pair.words = `${drugs[pair.drug].words} ${outcomes[pair.outcome].words}`;

// Names come from users' data. They are only ever appended as text.
function el(tag, attributes, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.flat().filter(Boolean));
  return node;
}
const note = (text) => el("p", { class: "note" }, text);
const drugLink = (drug, text) => el("a", { href: `#drug/${encodeURIComponent(drug.drug)}` }, text ?? drug.drug_name);
const outcomeLink = (outcome, text) =>
  el("a", { href: `#outcome/${encodeURIComponent(outcome.outcome)}` }, text ?? outcome.outcome_name);

function codeOf(outcome) {
  const parts = [plain(outcome.outcome) !== plain(outcome.outcome_name) && outcome.outcome, outcome.level !== "code" && outcome.level];
  return el("small", {}, " ", parts.filter(Boolean).join(", "));
}

// `columns` maps each heading to the function that gives a row's cell.
function table(columns, rows) {
  const heads = Object.keys(columns);
  const cell = (row, head, n) => el("td", n ? { "data-head": head } : {}, columns[head](row));
  return el("table", {},
    el("thead", {}, el("tr", {}, heads.map((head) => el("th", { scope: "col" }, head)))),
    el("tbody", {}, rows.map((row) => el("tr", { class: "row" }, heads.map((head, n) => cell(row, head, n))))));
}

// A list that can be searched, and that grows on demand. `choice` is a <select> that narrows it by label.
function searchable(rows, draw, what, choice) {
  const search = el("input", { type: "search", "aria-label": `Search by ${what}`, placeholder: `Search by ${what}` });
  const [status, body, more] = [el("output", { class: "note" }), el("div", {}), el("button", { type: "button" }, "Show more")];
  let found, shown;
  function extend() {
    const part = draw(found.slice(shown, shown + ROWS_AT_ONCE)), added = [...part.querySelectorAll(".row")];
    if (shown) [...body.querySelectorAll(".row")].pop().after(...added);
    else body.replaceChildren(found.length ? part : note("Nothing on this page matches."));
    shown += added.length;
    status.textContent = shown < found.length ? `${count(shown)} of ${count(found.length)}` : `${count(shown)} listed`;
    more.hidden = shown === found.length;
    return added;
  }
  function filter() {
    const terms = plain(search.value).split(/\s+/), label = choice?.value;
    found = rows.filter((row) => terms.every((term) => row.words.includes(term)) && (!label || row.label === +label));
    shown = 0;
    extend();
  }
  more.onclick = () => extend()[0].querySelector("summary, a").focus();
  search.oninput = filter;
  if (choice) choice.onchange = filter;
  filter();
  return el("div", {}, el("div", { class: "controls" }, search, choice, status), body, more);
}

function command(drug, outcome, comparator) {
  if (data.in_python) return `screen.write_study(${drug.typed}, ${outcome.typed}${comparator ? ", comparator=..." : ""})`;
  const end = [drug.drug, outcome.outcome].some((code) => code.startsWith("-")) ? "-- " : "";
  return `rxcohort write-study CONF ${comparator ? "--comparator DRUG " : ""}${end}${drug.typed} ${outcome.typed}`;
}

function pairDetails(pair) {
  const drug = drugs[pair.drug], outcome = outcomes[pair.outcome];
  const own = estimates.filter((each) => each.drug === pair.drug && each.outcome === pair.outcome);
  own.sort((one, other) => (other.comparator === pair.comparator) - (one.comparator === pair.comparator));
  const checks = (row) => comparisons.find((each) => each.drug === row.drug && each.comparator === row.comparator);
  const columns = {
    Comparator: (row) => [drugLink(drugs[row.comparator]), row.comparator === pair.comparator && el("small", {}, " leading")],
    "Hazard ratio, uncalibrated": (row) => row.hazard_ratio,
    Bias: (row) => row.bias,
    Events: (row) => row.events,
    People: (row) => row.people,
    Equipoise: (row) => checks(row).equipoise,
    "Largest SMD": (row) => checks(row).largest_smd,
  };
  const needsComparator = !comparisons.some((each) => each.drug === pair.drug && !each.reason);
  return el("div", {},
    pair.label >= 0 && el("p", {}, data.labels[pair.label][1]),
    own.length ? [table(columns, own), note("Counts are the drug's / the comparator's.")] : el("p", {}, drug.reason || "No comparison has enough events."),
    el("p", {}, data.in_python ? "To make a study of this pair:" : "To make a study of this pair, with your settings file for CONF:"),
    el("pre", {}, command(drug, outcome, needsComparator)),
    el("p", { class: "links" }, drugLink(drug, "This drug's other outcomes"), outcomeLink(outcome, "This outcome's other drugs")));
}

function pairRow(pair) {
  const outcome = outcomes[pair.outcome];
  const tag = pair.signal ? el("span", { class: "tag signal" }, "Signal")
    : pair.label >= 0 && el("span", { class: "tag" }, data.labels[pair.label][0]);
  const row = el("details", { class: "pair row" }, el("summary", {},
    el("span", { class: "rank" }, count(pair.rank)),
    el("span", { class: "drug" }, drugs[pair.drug].drug_name),
    el("span", {}, outcome.outcome_name, codeOf(outcome), " ", tag),
    el("span", { "data-head": "Hazard ratio" }, pair.hazard_ratio),
    el("span", { "data-head": "Self-controlled" }, pair.self_controlled),
    el("span", { "data-head": "q" }, pair.q)));
  row.addEventListener("toggle", () => row.append(pairDetails(pair)), { once: true });
  return row;
}

const isLabelled = (pair) => !pair.signal && pair.label >= 0;

function pairList(rows, total, none) {
  if (!total) return el("p", {}, none);
  const heads = ["Rank", "Drug", "Outcome", "Hazard ratio", "Self-controlled", "q"];
  const draw = (some) => el("div", {}, el("div", { class: "heads" }, heads.map((head) => el("span", {}, head))), some.map(pairRow));
  const options = data.labels.map(([title], n) => el("option", { value: n }, title));
  const choice = rows.some(isLabelled) ? el("select", { "aria-label": "Label" }, el("option", { value: "" }, "All pairs"), options) : null;
  return [
    rows.some((pair) => pair.q === "†") && note("† The limits are hidden, since they could give away a small count."),
    rows.length < total && note(`This page has ${count(rows.length)} of these ${count(total)} pairs. The table "screen" has them all.`),
    rows.length && searchable(rows, draw, "drug or outcome", choice),
  ];
}

function pairsOf(subject, key) {
  const rows = pairs.filter((pair) => pair[key] === subject.id);
  return [
    el("h3", {}, "Pairs"),
    subject.tested && el("p", {}, `Tested: ${count(subject.tested)}. Signals: ${count(subject.signals)}. Labelled: ${count(subject.labelled)}.`),
    pairList(rows, subject.tested, "No pair was tested."),
  ].flat();
}

const totals = { Signals: (row) => count(row.signals), Labelled: (row) => count(row.labelled), "Pairs tested": (row) => count(row.tested) };
const bySignals = (rows) => [...rows].sort((one, other) => other.signals - one.signals);

const views = {
  signals: () => ["Signals",
    note("Open a pair for each comparator's own estimate. One harm often appears more than once: as a code, and as the groups above it."),
    pairList(pairs.filter((pair) => pair.signal), data.totals.signals, "No pair is a signal. That does not show the drugs to be safe.")],
  labelled() {
    const rows = pairs.filter(isLabelled).sort((one, other) => other.lower_limit - one.lower_limit);
    return ["Labelled pairs",
      el("p", {}, "These show an excess that has another likely explanation, so they are no signals. A label can be wrong, and among so many pairs most weak excesses are chance. The clearest come first."),
      el("dl", {}, data.labels.flatMap(([title, meaning]) => [el("dt", {}, el("span", { class: "tag" }, title)), el("dd", {}, meaning)])),
      pairList(rows, data.totals.labelled, "No pair is labelled.")];
  },
  drugs: () => ["Drugs that were screened", searchable(bySignals(drugs.filter((drug) => !drug.reason)),
    (rows) => table({ Drug: (row) => drugLink(row), Starts: (row) => row.starts, ...totals }, rows), "drug")],
  outcomes: () => ["Outcomes that were tested",
    data.unlisted_outcomes && note(`${count(data.unlisted_outcomes)} more, which were tested for the fewest drugs, are left off.`),
    searchable(bySignals(outcomes), (rows) => table({ Outcome: (row) => [outcomeLink(row), codeOf(row)], ...totals }, rows), "outcome")],
  unscreened: () => ["Drugs that were not screened",
    el("p", {}, "None of these can give a signal, whatever it does. A drug's own view has any self-controlled ratios."),
    data.unnamed_drugs && note(`${count(data.unnamed_drugs)} more have under ${data.threshold} starts, and are not named.`),
    searchable(drugs.filter((drug) => drug.reason),
      (rows) => table({ Drug: (row) => drugLink(row), Starts: (row) => row.starts, Reason: (row) => row.reason }, rows), "drug")],
  drug(code) {
    const drug = drugs.find((each) => each.drug === code);
    if (!drug) return ["This page has no such drug"];
    const tried = comparisons.filter((each) => each.drug === drug.id);
    const columns = {
      Comparator: (row) => drugLink(drugs[row.comparator]),
      Similarity: (row) => row.similarity,
      "Co-use": (row) => row.co_use,
      Equipoise: (row) => row.equipoise,
      "Largest SMD": (row) => row.largest_smd,
      People: (row) => row.people,
      Verdict: (row) => (row.reason ? `Not used. ${row.reason}` : "Sound"),
    };
    return [drug.drug_name,
      el("p", {}, `Starts: ${drug.starts}. `, drug.is_sampled && "The screen used a random sample of them. ", drug.reason && `Not screened. ${drug.reason}`),
      tried.length && [el("h3", {}, "Comparators that were tried"), table(columns, tried)],
      pairsOf(drug, "drug")];
  },
  outcome(code) {
    const outcome = outcomes.find((each) => each.outcome === code);
    return outcome ? [[outcome.outcome_name, codeOf(outcome)], pairsOf(outcome, "outcome")] : ["This page has no such outcome"];
  },
};

function show() {
  const [name, code = ""] = location.hash.slice(1).split("/"), view = Object.hasOwn(views, name) ? name : "signals";
  const [title, ...parts] = views[view](new URLSearchParams(`code=${code}`).get("code"));
  const heading = el("h2", { tabindex: -1 }, title);
  document.querySelector("main").replaceChildren(heading, ...parts.flat().filter(Boolean));
  for (const link of document.querySelectorAll("nav a")) {
    if ([`#${view}`, `#${view}s`].includes(link.hash)) link.setAttribute("aria-current", "page");
    else link.removeAttribute("aria-current");
  }
  return heading;
}
addEventListener("hashchange", () => {
  scrollTo(0, 0);
  show().focus();
});
show();
