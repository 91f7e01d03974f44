// The camera page. Of each frame, only five classes and their scores come back from the GPU.

import { env, InferenceSession } from "../src/index.js";
import { bar, byId, element, say } from "./dom.js";
import { download, downloadJson } from "./download.js";
import { type Files, onChoice, onDrop } from "./files.js";
import { Frames } from "./frames.js";
import { readPhoto, square } from "./photo.js";
import { canvasScreen, copyingScreen } from "./screen.js";
import { loading, onProgress, showRunning } from "./start.js";

const RESNET = "models/resnet/";
const TIMED_FRAMES = 30;
const button = byId<HTMLButtonElement>("camera");
const lit = byId<HTMLInputElement>("lit");
const whole = byId<HTMLInputElement>("whole");
let [session, frames, labels] = [] as unknown as [InferenceSession, Frames, string[]];
let photo: { picture: ImageBitmap; name: string } | undefined;
let filming: AbortController | undefined; // from the click on Start until the camera is stopped
let lastTask = Promise.resolve();

/** Runs tasks one at a time, since they share the frame. */
function queue(work: () => Promise<void>): Promise<void> {
  const task = () => (say("problem", ""), work());
  return (lastTask = lastTask.then(task).catch((error) => say("problem", error)));
}

/** Runs the model on a picture, shows the result, and returns the milliseconds that it took. */
async function look(source: ImageBitmap): Promise<number> {
  const start = performance.now();
  frames.take(source);
  const fetches = { scores: null, classes: null, heat: frames.heat };
  const { scores, classes } = await session.run({ pixels: frames.pixels }, fetches);
  const milliseconds = performance.now() - start;
  await frames.draw({ isLit: lit.checked });
  const names = Array.from(classes!.data as BigInt64Array, (number) => labels[Number(number)]!);
  const rows = Array.from(scores!.data as Float32Array, (score, index) =>
    bar(names[index]!, `${(100 * score).toFixed(0)}%`, score),
  );
  byId("best").textContent = names[0]!;
  byId("ranking").replaceChildren(...rows);
  return milliseconds;
}

/** Says what the model sees of a photo that is not square. */
function explainCrop(picture?: ImageBitmap): void {
  const isSquare = !picture || picture.width === picture.height;
  whole.parentElement!.hidden = isSquare;
  if (isSquare || whole.checked) return say("crop", "");
  say(
    "crop",
    `The model sees the middle square of this ${picture.width} × ${picture.height} photo.`,
  );
}

async function showPhoto(): Promise<void> {
  const { picture, name } = photo!;
  const seen = square(picture, { isWhole: whole.checked });
  if (!session.stats.dispatches) await look(seen); // the first run waits for the compiler
  const milliseconds = await look(seen).finally(() => seen.close());
  const rate = (1000 / milliseconds).toFixed(1);
  say("pace", `${milliseconds.toFixed(1)} ms for ${name}, which is ${rate} frames a second.`);
  explainCrop(picture);
}

async function openPhoto(file: Blob, name: string): Promise<void> {
  const picture = await readPhoto(file, name);
  photo?.picture.close();
  photo = { picture, name };
  await showPhoto();
}

/** Opens the camera, and follows it until `signal` is aborted or the camera ends. */
async function film(signal: AbortSignal): Promise<void> {
  if (signal.aborted) return;
  const wanted = { video: { facingMode: "environment" } };
  const stream = await navigator.mediaDevices.getUserMedia(wanted).catch((error) => {
    throw new Error(`The camera cannot be opened: ${error.message}. Choose a photo instead.`);
  });
  const video = element("video", { srcObject: stream, muted: true, playsInline: true });
  const switchOff = () => stream.getTracks().forEach((track) => track.stop());
  try {
    await video.play();
    signal.addEventListener("abort", switchOff);
    explainCrop();
    const ends = [performance.now()];
    while (stream.active && !signal.aborted) {
      const frame = await createImageBitmap(video);
      const milliseconds = await look(frame).finally(() => frame.close());
      ends.push(performance.now());
      ends.splice(0, ends.length - TIMED_FRAMES);
      const rate = (1000 * (ends.length - 1)) / (ends.at(-1)! - ends[0]!);
      say(
        "pace",
        `${rate.toFixed(1)} frames a second. The model takes ${milliseconds.toFixed(1)} ms.`,
      );
      await new Promise(requestAnimationFrame);
    }
  } finally {
    switchOff();
  }
}

function startCamera(): void {
  const { signal } = (filming = new AbortController());
  button.textContent = "Stop the camera";
  void queue(() => film(signal).finally(() => signal.aborted || stopCamera()));
}

function stopCamera(): void {
  filming?.abort();
  filming = undefined;
  button.textContent = "Start the camera";
}

function choose(files: Files): void {
  const [file] = files.values();
  stopCamera();
  void queue(() => openPhoto(file!, file!.name));
}

await loading(async () => {
  session = await InferenceSession.create(`${RESNET}export/model.json`, { onProgress });
  labels = await downloadJson(`${RESNET}labels.json`);
  const [device, screen] = [
    await env.webgpu.device,
    session.adapter!.isSoftware ? copyingScreen : canvasScreen,
  ];
  frames = new Frames(device, screen(device, byId("view")));
  say("status", "Compiling shaders…");
  await queue(async () => openPhoto(await download("cat.png", (x) => x.blob()), "the sample"));
  showRunning("ResNet-18", session);
  onDrop(byId("stage"), choose);
  onChoice(byId("files"), choose);
  lit.addEventListener("change", () => filming || frames.draw({ isLit: lit.checked }));
  whole.addEventListener("change", () => queue(showPhoto));
  button.addEventListener("click", ({ detail: clicks }) => {
    if (clicks > 1) return; // a double click counts once
    if (filming) stopCamera();
    else startCamera();
  });
  button.disabled = byId<HTMLInputElement>("files").disabled = false;
});
