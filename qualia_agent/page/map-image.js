// Recolours the agent's greyscale pictures. Of the map, it measures the floor area and the bounds of the known cells.

import { palette } from "./palette.js";

const WALL_BELOW = 100;
const FLOOR_ABOVE = 230;

function pixelOf(colour) {
  const channels = colour.match(/\w\w/g).map((pair) => parseInt(pair, 16));
  return new Uint32Array(Uint8Array.of(...channels, 255).buffer)[0];
}

async function imageOf({ png, width, height }) {
  const source = new Image();
  source.src = `data:image/png;base64,${png}`;
  await source.decode();
  const context = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  context.drawImage(source, 0, 0);
  return context.getImageData(0, 0, width, height);
}

export async function decodeCoverage(coverage) {
  const image = await imageOf(coverage);
  const pixels = new Uint32Array(image.data.buffer);
  const [swept, toDo] = [palette.swept, palette["to-do"]].map(pixelOf);
  for (let index = 0; index < pixels.length; index++) {
    const grey = image.data[4 * index];
    pixels[index] = grey < WALL_BELOW ? swept : grey > FLOOR_ABOVE ? toDo : 0;
  }
  return { picture: await createImageBitmap(image) };
}

export async function decodeMap(map) {
  const { width, height, origin, resolution_m: cellM } = map;
  const image = await imageOf(map);
  const pixels = new Uint32Array(image.data.buffer);
  const [wall, floor] = [palette.wall, palette.floor].map(pixelOf);

  let [left, right, top, bottom, floorCells] = [width, 0, height, 0, 0];
  for (let row = 0, index = 0; row < height; row++) {
    for (let column = 0; column < width; column++, index++) {
      const grey = image.data[4 * index];
      pixels[index] = grey < WALL_BELOW ? wall : grey > FLOOR_ABOVE ? floor : 0;
      if (!pixels[index]) continue;
      if (grey > FLOOR_ABOVE) floorCells++;
      left = Math.min(left, column);
      right = Math.max(right, column + 1);
      top = Math.min(top, row);
      bottom = row + 1;
    }
  }
  return {
    picture: await createImageBitmap(image),
    floorM2: floorCells * cellM ** 2,
    known: {
      x: origin[0] + ((left + right) / 2) * cellM,
      y: origin[1] + (height - (top + bottom) / 2) * cellM,
      widthM: Math.abs(right - left) * cellM,
      heightM: Math.abs(bottom - top) * cellM,
    },
  };
}
