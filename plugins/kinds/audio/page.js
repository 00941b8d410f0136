// The form's controls for sound: clips that are chosen, dropped or recorded, each shown as its spectrogram.
import { button, dataUrl, labelled, make, onDrop, quiet } from "../plugins.js";

const RATE = 16000; // Of what is drawn and played here. The server gets a file as it is.
const [FRAME, WIDTH, HEIGHT, DECIBELS] = [400, 480, 128, 80];
const CONVERTED = /\.(m4a|aac|mp4|webm)$/i; // The server does not read these, and a browser may.
const LONGEST = 120_000; // Milliseconds, after which a recording stops.

export const controls = {
  clips: (field, _, leaving) => picker(field, leaving, true),
  clip: (field, _, leaving) => picker(field, leaving, false), // Beside a table's other fields. It may be left out.
};

function picker(field, leaving, several) {
  const input = make("input", { type: "file", accept: "audio/*,.flac,.opus", multiple: several, required: several });
  const previews = make("div", {});
  let [files, chosen] = [[], Promise.resolve([])];
  input.oninput = () => {
    files = [...input.files];
    const sounds = files.map((file) => decoded(file));
    previews.replaceChildren(...files.map((file, place) => preview(file.name, sounds[place], leaving)));
    chosen = Promise.all(files.map(async (file) => dataUrl(CONVERTED.test(file.name) ? asWav(await decoded(file, 48000)) ?? file : file)));
  };
  function take(given) {
    input.files = given;
    input.dispatchEvent(new Event("input", { bubbles: true }));
    if (several) input.form.requestSubmit();
  }
  if (several) onDrop(take, leaving);
  const advice = quiet(several ? "Choose one clip or several, drop them on the page, or record one." : "");
  const control = labelled({ ...field, wide: true }, input, advice, recorder(take, advice, leaving), previews);
  if (!several) return { ...control, read: async () => (await chosen)[0] ?? null };
  return { ...control, read: () => chosen, captions: () => files.map((file) => make("span", {}, file.name)) };
}

function recorder(take, advice, leaving) {
  let recording = null;
  const stop = () => recording?.state === "recording" && recording.stop();
  leaving.addEventListener("abort", stop);
  const element = button("Record", async () => {
    if (recording) return stop();
    element.disabled = true;
    try {
      // These are made for calls, and would take a machine's noise away.
      const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
      recording = new MediaRecorder(await navigator.mediaDevices.getUserMedia({ audio }));
    } catch {
      advice.textContent = isSecureContext ? "There is no microphone, or this page may not use it." : "A browser records only over https, or on localhost.";
      return;
    } finally {
      element.disabled = false;
    }
    const timer = setTimeout(stop, LONGEST);
    recording.ondataavailable = async ({ data }) => {
      clearTimeout(timer);
      for (const track of recording.stream.getTracks()) track.stop();
      [recording, element.textContent] = [null, "Record"];
      const [wav, transfer] = [asWav(await decoded(data, 48000)), new DataTransfer()];
      if (!wav) advice.textContent = "Nothing was recorded.";
      if (!wav || leaving.aborted) return;
      transfer.items.add(new File([wav], "recording.wav"));
      take(transfer.files);
    };
    recording.start();
    element.textContent = "Stop recording";
    element.focus();
  });
  return element;
}

// Returns the file as an AudioBuffer at this rate, or null if this browser cannot read it.
async function decoded(file, rate = RATE) {
  try {
    return await new OfflineAudioContext(1, 1, rate).decodeAudioData(await file.arrayBuffer());
  } catch {
    return null;
  }
}

function mono(sound) {
  const channels = Array.from({ length: sound.numberOfChannels }, (_, number) => sound.getChannelData(number));
  return channels[0].map((_, place) => channels.reduce((sum, channel) => sum + channel[place], 0) / channels.length);
}

function asWav(sound) {
  if (!sound) return null;
  const [samples, rate] = [Int16Array.from(mono(sound), (value) => 32767 * Math.max(-1, Math.min(1, value))), sound.sampleRate];
  const words = (...numbers) => new Uint32Array(numbers);
  // The words of the format: its size; integers, in one channel; the rates of samples and of bytes; 2 bytes, of 16 bits.
  const format = words(16, 0x10001, rate, 2 * rate, 0x100002);
  return new Blob(["RIFF", words(36 + samples.byteLength), "WAVEfmt ", format, "data", words(samples.byteLength), samples]);
}

function preview(name, decoding, leaving) {
  const element = make("div", { className: "clip" });
  decoding.then((sound) => {
    if (!sound) return element.append(quiet(`This browser cannot show ${name}. The model may still read it.`));
    const caption = quiet(`${name}: ${sound.duration.toFixed(1)} s across, and 0 to ${RATE / 2000} kHz upwards on the mel scale.`);
    element.append(spectrogram(mono(sound), `The spectrogram of ${name}`), caption, player(sound, leaving));
  });
  return element;
}

function player(sound, leaving) {
  let context = null;
  function stop() {
    context?.close();
    [context, element.textContent] = [null, "Play"];
  }
  const element = button("Play", () => {
    if (context) return stop();
    const source = new AudioBufferSourceNode((context = new AudioContext()), { buffer: sound });
    source.onended = stop;
    source.connect(context.destination);
    source.start();
    element.textContent = "Stop";
  });
  leaving.addEventListener("abort", stop);
  return element;
}

// Each column is the loudest frame of its stretch of time, so that a knock in a long clip shows.
function spectrogram(samples, label) {
  const hertz = (row) => 700 * ((1 + RATE / 1400) ** (1 - (row + 0.5) / HEIGHT) - 1);
  const hann = Float32Array.from({ length: FRAME }, (_, n) => Math.sin((Math.PI * n) / FRAME) ** 2);
  const levels = new Float32Array(WIDTH * HEIGHT);
  for (let column = 0; column < WIDTH; column++) {
    let middle = Math.floor((column * samples.length) / WIDTH);
    const end = ((column + 1) * samples.length) / WIDTH;
    if (end - middle > FRAME) for (let n = middle; n < end; n++) if (Math.abs(samples[n]) > Math.abs(samples[middle])) middle = n;
    const frame = hann.map((weight, n) => weight * (samples[middle - FRAME / 2 + n] ?? 0));
    for (let row = 0; row < HEIGHT; row++) levels[row * WIDTH + column] = 10 * Math.log10(power(frame, hertz(row)) + 1e-12);
  }
  const top = levels.reduce((a, b) => Math.max(a, b), -40);
  const picture = new ImageData(WIDTH, HEIGHT);
  levels.forEach((level, place) => {
    const share = Math.max(0, 1 + (level - top) / DECIBELS); // From black through purple and orange to pale yellow.
    picture.data.set([380 * share, 250 * share ** 3, 150 * Math.sin(4 * share) ** 2 + 90 * share ** 6, 255], 4 * place);
  });
  const canvas = make("canvas", { className: "photo", width: WIDTH, height: HEIGHT, role: "img", ariaLabel: label });
  canvas.getContext("2d").putImageData(picture, 0, 0);
  return canvas;
}

// Goertzel's recurrence, for one frequency of the Fourier transform.
function power(frame, hertz) {
  const twice = 2 * Math.cos((2 * Math.PI * hertz) / RATE);
  let [last, before] = [0, 0];
  for (let n = 0; n < frame.length; n++) {
    const next = frame[n] + twice * last - before;
    before = last;
    last = next;
  }
  return Math.max(0, last * last + before * before - twice * last * before);
}
