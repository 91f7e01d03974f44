// The chat page.

import { Conversation, InputError } from "../src/index.js";
import { byId, counted, element, say } from "./dom.js";
import { downloadJson } from "./download.js";
import { offerModels, onChoice, onDrop } from "./files.js";
import {
  type Folder,
  type LanguageModel,
  languageModelsIn,
  type Message,
  openModel,
} from "./language.js";
import { loading, showRunning } from "./start.js";

const SHIPPED = "models/chat/";
const CHOOSE = "Choose a GGUF file or a language model's folder to begin.";
const MOST_TOKENS = 256; // before the visitor is asked whether to go on
const NEAR_THE_END = 48; // pixels
const field = byId<HTMLInputElement>("message");
const stop = byId<HTMLButtonElement>("stop");
const chooser = byId<HTMLInputElement>("files");
const fileChooser = byId<HTMLInputElement>("gguf");
const choice = byId<HTMLSelectElement>("choice");
const transcript = byId("transcript");
const conversation = new Conversation();
let model: LanguageModel | undefined;
let chosenFolder: Folder = new Map();
let messages: Message[] = [];
let answering = new AbortController();
let lastAnswer = Promise.resolve();

function restart(): void {
  answering.abort();
  messages = [];
  transcript.replaceChildren();
  for (const id of ["pace", "problem"]) say(id, "");
}

/** Replaces the model and the chat, but only once the new model has proved usable. */
async function open(folder: Folder, path: string, name: string): Promise<void> {
  chooser.disabled = fileChooser.disabled = choice.disabled = true;
  const status = byId("status").textContent;
  say("status", `Starting Python, and reading ${name}…`);
  say("problem", "");
  try {
    const [opened, earlier] = [await openModel(folder, path), model];
    restart();
    model = opened;
    await lastAnswer;
    await Promise.all([conversation.clear(), earlier?.session.release()]);
    showRunning(name, model.session);
  } catch (error) {
    say("status", model ? status : CHOOSE);
    say("problem", error);
  }
  chooser.disabled = fileChooser.disabled = choice.disabled = false;
}

function chooseFolder(folder: Folder): void {
  if (chooser.disabled) return say("problem", new Error("Wait until this model has opened."));
  const paths = languageModelsIn(folder);
  offerModels(choice, paths);
  chosenFolder = folder;
  say("problem", paths.length ? "" : new Error("That folder has no .onnx or .gguf file."));
  if (paths.length === 1) void loading(() => open(folder, paths[0]!, paths[0]!));
}

/** Ends the answer that is being written, and then starts on another. */
function interruptWith(write: (signal: AbortSignal) => Promise<void>): void {
  answering.abort();
  const [{ signal }, chat] = [(answering = new AbortController()), messages];
  lastAnswer = lastAnswer.then(async () => {
    if (chat !== messages) return;
    transcript.querySelector("button")?.remove();
    say("problem", "");
    stop.disabled = false;
    await write(signal).catch((error) => chat === messages && say("problem", error));
    stop.disabled = true;
  });
}

/** Changes the transcript, and keeps its end in view unless the visitor has scrolled up. */
function following(change: () => void): void {
  const { scrollHeight, scrollTop, clientHeight } = transcript;
  change();
  if (scrollHeight - scrollTop - clientHeight < NEAR_THE_END) {
    transcript.scrollTop = transcript.scrollHeight;
  }
}

/** Writes the last of the messages. `tokens` are those that it has already. */
async function answer(reply: HTMLElement, tokens: number[], signal: AbortSignal): Promise<void> {
  const [chat, { answer: start, decode }] = [messages, model!];
  const stream = start(chat.slice(0, -1), tokens, { conversation, maxTokens: MOST_TOKENS, signal });
  say("pace", "Reading the prompt…");
  let [count, firstTime] = [0, 0];
  for await (const token of stream) {
    if (chat !== messages) return;
    tokens.push(token);
    // A token may hold only part of a character, so all are decoded again.
    following(() => (chat.at(-1)!.content = reply.textContent = decode(tokens)));
    if (++count === 1) firstTime = performance.now();
    const rate = (1000 * (count - 1)) / (performance.now() - firstTime);
    const speed = count > 1 ? `, ${rate.toFixed(1)} a second` : "";
    const cached = stream.cachedTokens ? ` The cache had the ${stream.cachedTokens} before.` : "";
    say("pace", `${counted(count, "token")}${speed}.${cached}`);
  }
  if (chat !== messages) return;
  if (!count) say("pace", "");
  const note = element("li", { className: "note" });
  if (stream.finishReason === "context")
    note.append("The model's context is full. Start a new chat.");
  if (stream.finishReason === "maxTokens") {
    const onclick = () => (note.remove(), interruptWith((next) => answer(reply, tokens, next)));
    note.append(`Paused after ${tokens.length} tokens. `, element("button", { onclick }, "Go on"));
  }
  if (note.hasChildNodes()) following(() => reply.after(note));
}

/** Adds a question and its answer. One that gets no answer goes back into the field. */
async function ask(question: string, signal: AbortSignal): Promise<void> {
  const [chat, tokens] = [messages, [] as number[]];
  const asked = element("li", { className: "user" }, question);
  const reply = element("li", { className: "assistant" });
  chat.push({ role: "user", content: question }, { role: "assistant", content: "" });
  transcript.append(asked, reply);
  transcript.scrollTop = transcript.scrollHeight;
  try {
    await answer(reply, tokens, signal);
  } catch (error) {
    if (tokens.length) throw error;
    chat.splice(-2);
    for (const item of [asked, reply]) item.remove();
    field.value ||= question;
    say("pace", "");
    const advice = error instanceof InputError ? " Shorten it, or start a new chat." : "";
    throw new Error(`That message was not sent: ${(error as Error).message}${advice}`);
  }
}

byId("asking").addEventListener("submit", (event) => {
  event.preventDefault();
  const question = field.value.trim();
  if (!model) {
    const first = chooser.disabled ? "Wait until the model has opened" : "Choose a model";
    say("problem", new Error(`${first}, and then send your message.`));
  } else if (question) {
    field.value = "";
    interruptWith((signal) => ask(question, signal));
  }
});
stop.addEventListener("click", () => answering.abort());
byId("restart").addEventListener("click", restart);
for (const input of [chooser, fileChooser]) onChoice(input, chooseFolder);
onDrop(byId("chat"), chooseFolder);
choice.addEventListener("change", () => {
  if (choice.value) void loading(() => open(chosenFolder, choice.value, choice.value));
});

await loading(async () => {
  const shipped: { name: string; files: string[] } = await downloadJson(`${SHIPPED}index.json`);
  const folder = new Map(shipped.files.map((name) => [name, SHIPPED + encodeURIComponent(name)]));
  if (folder.size) await open(folder, languageModelsIn(folder)[0]!, shipped.name);
  else say("status", CHOOSE);
});
