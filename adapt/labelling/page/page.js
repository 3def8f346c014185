// The server holds all the state. Users' text goes into the page as text nodes only.
const KEYS = "1234567890abcde";
const MOST_MATCHES = 30;
const $ = (id) => document.getElementById(id);

const { classes, none } = await (await fetch("classes")).json();
const searching = classes.length > KEYS.length;
// Where letters are typed into the search box, the commands need other keys.
const COMMANDS = searching
  ? { none: ["?", "?"], skip: ["arrowright", "→"], undo: ["arrowleft", "←"], early: ["!", "!"] }
  : { none: ["n", "N"], skip: ["s", "S"], undo: ["u", "U"], early: ["f", "F"] };
let state = {};
let waiting = false;

function make(name, properties, ...children) {
  const element = Object.assign(document.createElement(name), properties);
  element.append(...children);
  return element;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const percent = (share) => `${Math.round(100 * share)}%`;

function complain(message) {
  $("trouble").textContent = message;
  $("trouble").hidden = !message;
}

// Nothing is sent while an answer is on its way, or it would be given to an image that nobody has seen.
async function send(action, body) {
  if (waiting) return;
  waiting = true;
  try {
    const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
    const response = await fetch(action, body && post);
    const reply = await response.json();
    complain(reply.error ? `That was not saved. ${reply.error}` : "");
    if (response.ok) await show(reply);
  } catch {
    complain("uda label is not answering. Your earlier answers are saved: start it again to go on from there.");
  } finally {
    waiting = false;
    document.querySelector(".pressed")?.classList.remove("pressed");
  }
}

async function show(next) {
  if (next.stage === "asking" && next.image !== state.image) {
    const image = make("img", { id: "image", alt: $("image").alt, src: `large/${next.image}` });
    await image.decode().catch(() => complain("This image cannot be shown. Skip it."));
    image.style.setProperty("--pixels", Math.max(image.naturalWidth, image.naturalHeight));
    $("image").replaceWith(image);
  }
  state = next;
  for (const main of document.querySelectorAll("main")) main.hidden = main.id !== state.stage;
  $("progress").hidden = $("count").hidden = !state.goal;
  if (state.goal) {
    Object.assign($("progress"), { max: state.goal, value: state.answered });
    $("count").textContent = `${state.answered} of ${Math.max(state.goal, state.answered)}`;
  }
  $("undo").disabled = $("back").disabled = !state.undo;
  $("early").disabled = $("finish").disabled = !state.answered;
  ({ asking, review, busy, done })[state.stage]();
}

function asking() {
  if (!searching) return;
  if ($("search").value) {
    $("search").value = "";
    listClasses();
  }
  $("search").focus();
}

function answer(label, button) {
  if (!waiting) button.classList.add("pressed");
  send("answer", { image: state.image, label });
}

function listClasses() {
  const typed = $("search").value.trim().toLowerCase();
  const rank = (name) => (name === typed ? 0 : name.startsWith(typed) ? 1 : name.includes(typed) ? 2 : 3);
  const found = [0, 1, 2].flatMap((wanted) => classes.filter(({ name }) => rank(name.toLowerCase()) === wanted));
  const buttons = found.slice(0, MOST_MATCHES).map(({ index, name, example }, place) => {
    const picture = example ? make("img", { src: `example/${index}`, alt: "", loading: "lazy" }) : make("i");
    const key = searching ? (typed && !place ? "Enter" : "") : KEYS[place].toUpperCase();
    const words = name.split(/(?<=_)/).flatMap((word) => [word, make("wbr")]);
    const button = make("button", { title: name }, picture, make("bdi", {}, ...words), make("kbd", {}, key));
    button.onclick = () => answer(index, button);
    return button;
  });
  $("classes").replaceChildren(...buttons);
  $("classes").classList.toggle("many", classes.length > 6);
  $("matches").hidden = found.length > 0 && found.length <= MOST_MATCHES;
  $("matches").textContent = found.length ? `And ${found.length - MOST_MATCHES} more.` : "No class has such a name.";
}

function review() {
  const labelled = `${counted(state.answered, "label")}, saved.`;
  $("enough").textContent = state.more ? labelled : `${labelled} No images are left.`;
  $("more").hidden = !state.more;
  const doubted = state.answers.some((one) => one.doubted);
  $("check").textContent = state.answers.length ? "Choose an image to answer it again." : "";
  if (doubted) $("check").append(" Those marked “check” are unlike the rest of their class.");
  const groups = [...new Set(state.answers.map((one) => one.label))].sort().map((label) => {
    const buttons = state.answers.filter((one) => one.label === label).map(({ image, doubted }) => {
      const picture = make("img", { src: `small/${image}`, alt: `Answer again: labelled ${label}` });
      const mark = doubted ? [make("mark", {}, "check")] : [];
      return make("button", { onclick: () => send("undo", { image }) }, picture, ...mark);
    });
    return make("div", {}, make("h2", {}, make("bdi", {}, label)), make("div", { className: "strip" }, ...buttons));
  });
  $("answers").replaceChildren(...groups);
  $("finish").focus();
}

function busy() {
  $("doing").textContent = `${state.doing || "Starting"}…`;
  setTimeout(() => send("state"), 300);
}

function tile(title, value, detail) {
  const parts = [make("span", { className: "faint" }, title), make("b", {}, value)];
  return make("div", {}, ...parts, make("span", { className: "faint" }, detail));
}

function estimated(title, { value, low, high, vague }) {
  const range = `${percent(low)} to ${percent(high)}`;
  return vague ? tile(title, range, "too few labels to say more") : tile(title, percent(value), `likely ${range}`);
}

function done() {
  $("verdict").focus();
  if ("failure" in state) {
    $("verdict").textContent = "The model was not taught";
    $("reason").textContent = `${state.failure} Your answers are saved.`;
    return;
  }
  const improved = state.verdict === "improved";
  $("verdict").textContent = `${improved ? "Improved" : "Taught"} with ${counted(state.labels, "label")}`;
  $("verdict").classList.toggle("improved", improved);
  $("reason").textContent = state.reason;
  $("tiles").replaceChildren(
    ...(state.before ? [estimated("Estimated accuracy before", state.before)] : []),
    estimated("Estimated accuracy now", state.after),
    tile("Changed class", state.changed.toLocaleString("en"), `of ${counted(state.compared, "target image")}`),
  );
  const moves = state.moves.map(({ before, after, count, pictures }) => {
    const names = [make("bdi", { className: "faint" }, before), " → ", make("bdi", {}, after), " "];
    const images = pictures.map((data) => make("img", { src: `data:image/jpeg;base64,${data}`, alt: `Now ${after}` }));
    const heading = make("h2", {}, ...names, make("small", { className: "faint" }, counted(count, "image")));
    return make("div", {}, heading, make("div", { className: "strip" }, ...images));
  });
  $("moves").replaceChildren(...moves);
  const code = (text) => make("code", {}, text);
  $("saved").replaceChildren("The new run is ", code(state.run), ", and its report is ", code(state.report), ". ");
  $("saved").append("Next: ", code("uda export"), ", or ", code("uda label"), " for more. You can close this page.");
}

function keyFor(event) {
  const key = event.key.toLowerCase();
  if (state.stage === "review") return { m: $("more"), u: $("back") }[key];
  if (state.stage !== "asking") return;
  const command = Object.keys(COMMANDS).find((id) => COMMANDS[id][0] === key);
  if (command && !$("search").value) return $(command);
  if (!searching) return key.length === 1 && $("classes").children[KEYS.indexOf(key)];
  return key === "enter" && event.target === $("search") && $("search").value.trim() && $("classes").firstChild;
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const button = keyFor(event);
  if (button || (event.repeat && event.key === "Enter")) {
    event.preventDefault();
    if (!event.repeat && !button.hidden) button.click(); // a key that is held down must not label image after image
  } else if (searching && state.stage === "asking") {
    const stops = [$("search"), ...$("classes").children];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) event.preventDefault();
    if (step) stops[stops.indexOf(event.target) + step]?.focus();
    else if (event.key.length === 1 && event.key !== " ") $("search").focus();
  }
});

$("none").onclick = () => answer(none, $("none"));
$("skip").onclick = () => send("skip", { image: state.image });
$("undo").onclick = $("back").onclick = () => send("undo", {});
$("early").onclick = () => send("pause", {});
$("finish").onclick = () => send("finish", {});
$("more").onclick = () => send("more", {});
$("search").oninput = listClasses;
$("search").hidden = !searching;
for (const [id, [, shown]] of Object.entries(COMMANDS)) $(id).querySelector("kbd").textContent = shown;
listClasses();
send("state");
