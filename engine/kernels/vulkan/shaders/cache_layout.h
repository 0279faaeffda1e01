// A page of the cache has a slab for each key head's keys, followed by one for its values unless they are latent. A
// slab is [chunk][token], so that invocations with adjacent tokens read adjacent memory. A chunk is eight columns, as
// halves or as codes, and is padded with zeros. Codes are followed by their scales: [pair of blocks][token], as halves.

const uint kSlabTokens = 32;
const uint kChunkColumns = 8;
const uint kBlockChunks = 4;

uint words_in_slab(uint size, bool coded) {
  const uint chunks = (size + kChunkColumns - 1) / kChunkColumns;
  return kSlabTokens * (coded ? 2 * chunks + (chunks + 2 * kBlockChunks - 1) / (2 * kBlockChunks) : 4 * chunks);
}
