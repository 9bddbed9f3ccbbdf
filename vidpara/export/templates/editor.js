// Plays each article's video and makes its sentences editable. Users' text reaches the document only as text nodes
// and field values, never as markup.
const toolbar = document.querySelector("header");
const DOUBTFUL = Number(toolbar.dataset.doubtful);
const NEW_SENTENCE_SECONDS = 4;
const SEEK_ROUNDING = 0.005; // Browsers round the time that they were asked to seek to.
const undoSteps = []; // Each lists pairs of an editor and its earlier sentences and sections, as JSON.
let draftsAreKept = true;

const isDoubtful = (sentence) => sentence.confidence < DOUBTFUL;
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function setTimes(target, timestamp) {
  if (timestamp) [target.dataset.start, target.dataset.end] = timestamp;
  return target;
}

function formatTime(seconds) {
  const tenths = Math.max(Math.round(seconds * 10), 0);
  const minutes = Math.floor(tenths / 600);
  const rest = ((tenths % 600) / 10).toFixed(1).padStart(4, "0");
  return minutes < 60 ? `${minutes}:${rest}` : `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

function parseTime(text) {
  if (!/^(\d+:){0,2}\d+([.,]\d*)?$/.test(text.trim())) return NaN;
  return text.replace(",", ".").split(":").reduce((total, part) => 60 * total + Number(part), 0);
}

/** An article's video. Whatever has times seeks it when clicked, and is lit while those times play. */
class Player {
  constructor(article, onReady) {
    Object.assign(this, { article, video: article.querySelector("video"), ready: false, stopAt: Infinity });
    if (!this.video) return;
    const { video } = this;
    const missing = article.querySelector(".missing");
    const setReady = (ready) => {
      this.ready = missing.hidden = ready;
      video.hidden = !ready;
      article.classList.toggle("playable", ready);
      if (ready) onReady();
    };
    // A browser that can decode only the sound reports a picture of no size.
    video.addEventListener("loadedmetadata", () => setReady(video.videoWidth > 0));
    video.querySelector("source:last-of-type").addEventListener("error", () => setReady(false));
    missing.addEventListener("change", ({ target }) => {
      video.src = URL.createObjectURL(target.files[0]);
    });
    video.addEventListener("timeupdate", () => this.follow());
    video.addEventListener("seeking", () => this.follow());
    for (const type of ["pause", "pointerdown"]) video.addEventListener(type, () => (this.stopAt = Infinity));
    article.addEventListener("click", ({ target }) => {
      const timed = target.closest("[data-start]");
      if (timed && !target.closest("button") && getSelection().isCollapsed) this.play(Number(timed.dataset.start));
    });

    // Browsers limit how many videos may be open, so each one loads only when it comes near the screen.
    const observer = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      video.preload = "metadata";
      video.load();
    }, { rootMargin: "100%" });
    observer.observe(article);
  }

  play(start, end = Infinity) {
    if (!this.ready) return (this.waiting = [start, end]);
    for (const other of document.querySelectorAll(".stage > video")) if (other !== this.video) other.pause();
    this.video.currentTime = start;
    this.stopAt = end;
    this.video.play().catch(() => {}); // A refusal to autoplay still leaves the video at the right time.
    const stopInTime = () => { // "timeupdate" comes too seldom to stop before the next scene shows.
      if (this.video.currentTime >= this.stopAt - 0.05) this.video.pause();
      else if (this.stopAt < Infinity) requestAnimationFrame(stopInTime);
    };
    stopInTime();
  }

  follow() {
    const time = this.video.currentTime + SEEK_ROUNDING;
    this.article.style.setProperty("--now", this.video.currentTime);
    for (const timed of this.article.querySelectorAll("[data-start]")) {
      timed.classList.toggle("now", Number(timed.dataset.start) <= time && time < Number(timed.dataset.end));
    }
  }
}

/** One video's sentences and sections, as the JSON file has them. Each sentence also has a `key`, for its entry. */
class Editor {
  constructor(article) {
    this.article = article;
    this.id = JSON.parse(article.dataset.video);
    this.result = JSON.parse(article.dataset.result);
    this.duration = this.result.durations ?? Infinity;
    this.sentences = this.result.results.map((sentence, key) => ({ ...sentence, key }));
    this.sections = this.result.sections ?? [];
    this.original = this.saved = this.snapshot();
    this.entries = new Map();
    this.parts = [...article.querySelectorAll(".text > section")];
    this.thumbnails = new Map([...article.querySelectorAll("figure")].map((figure) => {
      figure.remove();
      return [Number(figure.dataset.number), figure.querySelector("img")];
    }));
    this.player = new Player(article, () => {
      this.draw();
      if (this.player.waiting && article.contains(document.activeElement)) this.player.play(...this.player.waiting);
    });
    this.draftKey = `vidpara:${article.dataset.draft}`;
    this.addControls();
    this.readDraft();
  }

  snapshot() {
    return JSON.stringify([this.sentences, this.sections]);
  }

  restore(snapshot) {
    [this.sentences, this.sections] = JSON.parse(snapshot);
    for (const input of this.article.querySelectorAll(".tools input")) input.setCustomValidity("");
    this.draw();
  }

  readDraft() {
    let draft = null;
    try {
      draft = JSON.parse(localStorage.getItem(this.draftKey));
    } catch {
      draftsAreKept = false;
    }
    this.saved = draft?.saved ?? this.original;
    this.restore(draft?.current ?? this.original);
  }

  writeDraft() {
    try {
      localStorage.setItem(this.draftKey, JSON.stringify({ current: this.snapshot(), saved: this.saved }));
    } catch {
      draftsAreKept = false;
    }
    drawToolbar();
  }

  /** Make a change that can be undone. Typing in one `field` is undone all at once. */
  change(edit, field = null) {
    if (!field || undoSteps.at(-1)?.field !== field) undoSteps.push(Object.assign([[this, this.snapshot()]], { field }));
    edit();
    if (this.sentences.every(({ timestamp }) => timestamp)) this.sentences.sort((a, b) => a.timestamp[0] - b.timestamp[0]);
    this.draw();
    this.writeDraft();
  }

  /** Return this video's result as corrected. A sentence left empty counts as deleted. */
  corrected() {
    const results = this.sentences
      .map(({ key, ...sentence }) => ({ ...sentence, sentence: sentence.sentence.trim() }))
      .filter(({ sentence }) => sentence);
    return { ...this.result, results, ...(this.sections.length && { sections: this.sections }) };
  }

  sentenceOf(entry) {
    return this.sentences.find(({ key }) => this.entries.get(key) === entry);
  }

  select(entry) {
    entry.focus({ preventScroll: true });
    entry.scrollIntoView({ block: "nearest" });
    const { timestamp } = this.sentenceOf(entry);
    if (timestamp) this.player.play(...timestamp);
  }

  // A person has looked at it, so it is certain.
  accept(entry) {
    this.change(() => (this.sentenceOf(entry).confidence = 1));
    entry.focus();
  }

  remove(entry) {
    const position = this.sentences.indexOf(this.sentenceOf(entry));
    this.change(() => this.sentences.splice(position, 1));
    this.entries.get((this.sentences[position] ?? this.sentences.at(-1))?.key)?.focus();
  }

  /** Add a `candidate`, or an empty sentence where the video is now, or else after the `entry` or at the end. */
  add(entry = null, candidate = null) {
    const position = entry ? this.sentences.indexOf(this.sentenceOf(entry)) + 1 : this.sentences.length;
    const key = Math.max(this.result.results.length, ...this.entries.keys()) + 1;
    const sentence = { sentence: "", ...candidate, confidence: 1, key };
    const isTimed = this.sentences.length ? this.sentences.some(({ timestamp }) => timestamp) : this.duration < Infinity;
    if (isTimed && !candidate) {
      const now = this.player.ready ? this.player.video.currentTime : this.sentences[position - 1]?.timestamp?.[1] ?? 0;
      const start = Math.max(Math.floor(10 * Math.min(now, this.duration - 1)) / 10, 0);
      sentence.timestamp = [start, Math.min(start + NEW_SENTENCE_SECONDS, this.duration)];
    }
    this.player.video?.pause();
    this.change(() => this.sentences.splice(position, 0, sentence));
    this.entries.get(key).querySelector("textarea").focus();
  }

  /** Take an entry's times from its two fields, once both make sense. */
  retime(entry) {
    const sentence = this.sentenceOf(entry);
    const inputs = [...entry.querySelectorAll("input")];
    const [start, end] = inputs.map(({ value }, side) => {
      const old = sentence.timestamp?.[side];
      return value === formatTime(old) ? old : parseTime(value); // A field shows only tenths.
    });
    const staysUntimed = !sentence.timestamp && inputs.every(({ value }) => !value.trim());
    const problems = [start, end].map((time) => (isNaN(time) && !staysUntimed ? "Write a time such as 1:23.5, or 83.5." : ""));
    if (start >= this.duration) problems[0] = `The video ends at ${formatTime(this.duration)}.`;
    else if (end <= start) problems[1] = "The end must be after the start.";
    inputs.forEach((input, side) => input.setCustomValidity(problems[side]));
    if (staysUntimed || problems.some(Boolean)) this.draw();
    else this.change(() => (sentence.timestamp = [start, Math.min(end, this.duration)]));
  }

  setToNow(entry, side) {
    if (!this.player.ready) return;
    entry.querySelectorAll("input")[side].value = formatTime(this.player.video.currentTime);
    this.retime(entry);
  }

  addControls() {
    const { article } = this;
    article.classList.add("editable");
    article.style.setProperty("--time-length", formatTime(this.result.durations ?? 3600).length);
    article.addEventListener("focusin", () => (active = this));
    article.addEventListener("pointerdown", () => (active = this));
    Object.assign(article.querySelector(".add"), { hidden: false, onclick: () => this.add() });
    article.querySelectorAll("h3 span").forEach((title, number) => {
      const input = element("input", { dir: "auto", ariaLabel: "Section title" });
      input.oninput = () => this.change(() => (this.sections[number].title = input.value), input);
      title.replaceWith(input);
    });
    article.querySelectorAll("nav .line").forEach((line, number) => (line.onclick = () => this.parts[number].scrollIntoView()));
    for (const row of article.querySelectorAll(".row[data-number]:not(.picked)")) {
      const onclick = () => this.add(null, this.result.candidates[row.dataset.number]);
      row.append(element("button", { onclick, title: "Add this sentence to the paragraph" }, "Use"));
    }
  }

  makeEntry(key) {
    const entry = document.querySelector("#entry").content.firstElementChild.cloneNode(true);
    const textarea = entry.querySelector("textarea");
    textarea.oninput = () => this.change(() => {
      const sentence = Object.assign(this.sentenceOf(entry), { sentence: textarea.value, confidence: 1 });
      for (const stale of ["score", "text_score", "visual_score"]) delete sentence[stale];
    }, textarea);
    for (const input of entry.querySelectorAll("input")) input.onchange = () => this.retime(entry);
    entry.querySelector(".frame").onclick = () => this.select(entry);
    entry.querySelector(".accept").onclick = () => this.accept(entry);
    entry.querySelector(".delete").onclick = () => this.remove(entry);
    this.entries.set(key, entry);
    return entry;
  }

  draw() {
    const focused = document.activeElement;
    const groups = this.parts.map(() => []);
    for (const sentence of this.sentences) {
      const start = sentence.timestamp?.[0] ?? 0;
      groups[Math.max(this.sections.findLastIndex(({ timestamp }) => timestamp[0] <= start), 0)].push(sentence);
    }
    this.parts.forEach((part, number) => {
      if (this.sections.length) part.querySelector("h3 input").value = this.sections[number].title;
      this.drawStory(part.querySelector(".story"), groups[number].filter(({ sentence }) => sentence.trim()));
      const list = part.querySelector(".cards");
      const entries = groups[number].map((sentence) => this.drawEntry(sentence));
      // An entry that is moved loses the focus, and its field any half-typed word.
      if (entries.length !== list.children.length || entries.some((entry, place) => entry !== list.children[place])) {
        list.replaceChildren(...entries);
      }
    });
    this.article.querySelectorAll("nav span").forEach((title, number) => (title.textContent = this.sections[number].title));
    const seen = this.sentences.filter(({ timestamp, heard }) => timestamp && !heard);
    this.article.querySelector(".track.seen")?.replaceChildren(...seen.map((sentence) => {
      const [start, end] = sentence.timestamp;
      const className = isDoubtful(sentence) ? "doubtful" : "";
      const bar = element("i", { className, title: sentence.sentence, style: `--start: ${start}; --end: ${end}` });
      return setTimes(bar, sentence.timestamp);
    }));
    if (focused !== document.activeElement) focused.focus();
    if (this.player.ready) this.player.follow();
  }

  drawStory(story, sentences) {
    story.replaceChildren(...sentences.flatMap((sentence, place) => {
      const span = element("span", { className: "sentence" }, sentence.sentence.trim().replace(/(?<=[\p{L}\p{N}])$/u, "."));
      span.classList.toggle("heard", Boolean(sentence.heard));
      span.classList.toggle("doubtful", isDoubtful(sentence));
      span.onclick = () => getSelection().isCollapsed && this.entries.get(sentence.key).focus({ preventScroll: true });
      const tag = sentence.heard && !sentences[place - 1]?.heard ? [element("small", { className: "tag" }, "Speech"), " "] : [];
      return [...tag, setTimes(span, sentence.timestamp), " "];
    }));
    if (!sentences.length) story.append(element("small", {}, "No sentence was chosen."));
  }

  drawEntry(sentence) {
    const { key, timestamp, confidence, heard, speaker } = sentence;
    const entry = this.entries.get(key) ?? this.makeEntry(key);
    const [textarea, ...inputs] = entry.querySelectorAll("textarea, input");
    if (textarea.value !== sentence.sentence) textarea.value = sentence.sentence;
    textarea.parentNode.dataset.text = entry.ariaLabel = sentence.sentence;
    const problem = inputs.find((input) => !input.validity.valid)?.validationMessage;
    if (!problem) inputs.forEach((input, side) => {
      const shown = timestamp ? formatTime(timestamp[side]) : "";
      if (input.value !== shown) input.value = shown;
    });

    const percent = `${Math.floor(100 * confidence)}% sure`;
    const verdict = confidence === 1 ? "Checked" : isDoubtful(sentence) ? `Doubtful: ${percent}` : confidence ? percent : "";
    const source = heard && (speaker ? `Said by ${speaker}` : "Speech");
    entry.querySelector(".verdict").textContent = problem ?? [source, verdict].filter(Boolean).join(" · ");
    entry.classList.toggle("heard", Boolean(heard));
    entry.classList.toggle("doubtful", isDoubtful(sentence));
    entry.classList.toggle("checked", confidence === 1 && !problem);
    this.drawFrame(entry.querySelector(".frame"), sentence);
    return entry;
  }

  /** Show a sentence's thumbnail or, if its times are new, that moment of the video. */
  drawFrame(frame, { key, timestamp, heard }) {
    const hasMoved = String(timestamp) !== String(this.result.results[key]?.timestamp);
    if (hasMoved && timestamp && !heard && this.player.ready) {
      const src = `${this.player.video.currentSrc}#t=${(timestamp[0] + timestamp[1]) / 2}`;
      if (frame.firstChild?.src !== src) frame.replaceChildren(element("video", { src, preload: "metadata" }));
    } else if (frame.firstChild !== this.thumbnails.get(key)) {
      frame.replaceChildren(this.thumbnails.get(key) ?? "");
    }
  }
}

const editors = [...document.querySelectorAll("article")].map((article) => new Editor(article));
let active = editors[0];
const editorOf = (entry) => editors.find(({ article }) => article.contains(entry));
const unsaved = () => editors.filter((editor) => editor.snapshot() !== editor.saved);

function drawToolbar() {
  const doubts = document.querySelectorAll(".entry.doubtful").length;
  const next = toolbar.querySelector("#next");
  next.replaceChildren(...(doubts ? [`Check ${plural(doubts, "doubtful sentence")} `, element("kbd", {}, "N")] : ["Nothing doubtful"]));
  next.disabled = !doubts;
  next.hidden = !editors.some(({ result }) => result.results.some((sentence) => "confidence" in sentence));
  toolbar.querySelector("#undo").disabled = !undoSteps.length;
  const wasEdited = editors.some((editor) => editor.saved !== editor.original);
  const notSaved = draftsAreKept ? "Edits are kept in this browser, not yet saved" : "Edits are not yet saved";
  toolbar.querySelector("#status").textContent = unsaved().length ? notSaved : wasEdited ? "Saved" : "";
}

/** Select the next entry that matches `selector`, or the previous one if `step` is -1. It wraps round. */
function stepTo(selector, step) {
  const entries = [...document.querySelectorAll(".entry")];
  if (step < 0) entries.reverse();
  const position = entries.indexOf(document.activeElement.closest(".entry")) + 1;
  const entry = [...entries.slice(position), ...entries.slice(0, position)].find((entry) => entry.matches(selector));
  if (entry) editorOf(entry).select(entry);
}

function restoreAll(snapshots) {
  for (const [editor, snapshot] of snapshots) {
    editor.restore(snapshot);
    editor.writeDraft();
  }
}

const undo = () => restoreAll(undoSteps.pop() ?? []);

function reset() {
  undoSteps.push(editors.map((editor) => [editor, editor.snapshot()]));
  restoreAll(editors.map((editor) => [editor, editor.original]));
  document.querySelector("#keys").hidePopover();
}

function save() {
  document.activeElement.closest(".entry")?.focus(); // Leaving a field makes its time count.
  const invalid = document.querySelector(".entry input:invalid");
  if (invalid) return invalid.reportValidity();
  const tables = {};
  for (const editor of editors) {
    for (const [name, value] of Object.entries(editor.corrected())) (tables[name] ??= Object.create(null))[editor.id] = value;
  }
  const text = JSON.stringify({ ...JSON.parse(toolbar.dataset.emptyFile), ...tables }, null, 1) + "\n";
  const href = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  const page = decodeURIComponent(location.pathname.split("/").pop()).replace(/(\.corrected)?\.html?$/i, "");
  element("a", { href, download: `${page || "results"}.corrected.json` }).click();
  for (const editor of unsaved()) {
    editor.saved = editor.snapshot();
    editor.writeDraft();
  }
}

/** Return what a key does now, if anything. */
function actionFor({ key, target, ctrlKey, metaKey, altKey, shiftKey, isComposing }) {
  const entry = target.closest(".entry");
  const isTyping = target.matches("input, textarea");
  const name = key.length === 1 ? key.toLowerCase() : key;
  if (isComposing) return null;
  // Many keyboards type brackets with AltGr, which Windows reports as Ctrl and Alt.
  if ((ctrlKey && !altKey) || metaKey) return { s: save, z: !isTyping && !shiftKey && undo }[name];
  if (isTyping) return ["Enter", "Escape"].includes(key) && (() => (entry ? entry.focus() : target.blur()));
  if (altKey && !"[]".includes(key)) return null;
  if (target.matches("button, summary, video") && ["Enter", " ", "ArrowLeft", "ArrowRight"].includes(key)) return null;
  const { player } = active;
  const skip = (seconds) => player.ready && (() => (player.video.currentTime += seconds));
  const anywhere = {
    n: () => stepTo(".doubtful", 1),
    p: () => stepTo(".doubtful", -1),
    j: () => stepTo("*", 1),
    k: () => stepTo("*", -1),
    a: () => active.add(entry),
    "?": () => document.querySelector("#keys").togglePopover(),
    " ": player.ready && (() => (player.video.paused ? player.video.play() : player.video.pause())),
    ArrowLeft: skip(-1),
    ArrowRight: skip(1),
  };
  const onEntry = entry && {
    y: () => {
      active.accept(entry);
      stepTo(".doubtful", 1);
    },
    Enter: () => entry.querySelector("textarea").select(),
    "[": () => active.setToNow(entry, 0),
    "]": () => active.setToNow(entry, 1),
    Delete: () => active.remove(entry),
    Backspace: () => active.remove(entry),
    ArrowDown: anywhere.j,
    ArrowUp: anywhere.k,
  };
  return { ...anywhere, ...onEntry }[name];
}

addEventListener("keydown", (event) => {
  const action = actionFor(event);
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener("storage", ({ key }) => { // The same page is being edited in another tab.
  editors.find((editor) => editor.draftKey === key)?.readDraft();
  drawToolbar();
});
addEventListener("beforeunload", (event) => !draftsAreKept && unsaved().length && event.preventDefault());
toolbar.addEventListener("mousedown", (event) => event.target.matches("#next") && event.preventDefault()); // Keep the place.
toolbar.querySelector("#next").onclick = () => stepTo(".doubtful", 1);
toolbar.querySelector("#undo").onclick = undo;
toolbar.querySelector("#save").onclick = save;
document.querySelector("#reset").onclick = reset;
toolbar.hidden = !editors.length;
drawToolbar();

// The index links to a sentence by its start.
const linked = location.hash.match(/^#t=([\d.]+)$/);
if (linked && active) {
  const start = Number(linked[1]);
  const sentence = active.sentences.find(({ timestamp }) => timestamp && Math.abs(timestamp[0] - start) < 0.001);
  (active.entries.get(sentence?.key) ?? active.article.querySelector(".add")).focus();
  active.player.play(start);
}
