// Wa-Tor on flat arrays, a byte for each cell and field, with the rules and the random numbers of apps/wator.py.
typedef unsigned char u8;
typedef unsigned long long u64;
#define ABSENT 255  // in `direction`: no agent of this turn's species is here
#define STUCK 4

__device__ u64 mix(u64 x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9ull;
  x = (x ^ x >> 27) * 0x94D049BB133111EBull;
  return x ^ x >> 31;
}

// `state` has taken in the seed and the turn already.
__device__ double draw(u64 state, int cell) {
  return (mix(mix((state ^ cell) + 0x9E3779B97F4A7C15ull)) >> 11) * 0x1p-53;
}

__device__ int2 beside(int2 at, int direction, int size) {
  int x = at.x + (direction == 1) - (direction == 3), y = at.y + (direction == 2) - (direction == 0);
  return make_int2(x < 0 ? size - 1 : x == size ? 0 : x, y < 0 ? size - 1 : y == size ? 0 : y);
}

__device__ int flat(int2 at, int size) { return at.y * size + at.x; }

extern "C" __global__ void choose(const u8* __restrict__ kind, u8* direction, int size, int species, u64 state) {
  const int2 at = make_int2(blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y);
  if (at.x >= size) return;
  const int cell = flat(at, size);
  if (kind[cell] != species) { direction[cell] = ABSENT; return; }
  int best = 1, options = 0, count = 0;
  for (int d = 0; d < 4; d++) {
    const int other = kind[flat(beside(at, d, size), size)];
    const int appeal = other == WATER ? 1 : species == SHARK && other == FISH ? 2 : 0;
    if (appeal > best) best = appeal, options = count = 0;
    if (appeal == best) options |= d << 2 * count++;
  }
  direction[cell] = count ? options >> 2 * (int)(draw(state, cell) * count) & 3 : STUCK;
}

// No atomics: each mover looks at its target's other neighbours for a rival.
extern "C" __global__ void act(u8* kind, u8* age, u8* energy, const u8* __restrict__ direction, int size,
                               int species, int step) {
  const int2 at = make_int2(blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y);
  if (at.x >= size) return;
  const int cell = flat(at, size), own = direction[cell];
  if (own == ABSENT) return;
  int years = min(age[cell] + 1, 254), left = species == SHARK ? energy[cell] - 1 : 1, place = cell;
  if (own != STUCK) {
    const int2 target = beside(at, own, size);
    bool wins = true;
    for (int d = 0; d < 4; d++)
      if (((d + step) & 3) > ((own + step) & 3) && direction[flat(beside(target, d ^ 2, size), size)] == d) wins = false;
    if (wins) {
      place = flat(target, size);
      if (species == SHARK && kind[place] == FISH) left = FULL_STOMACH;
      const bool breeds = years >= (species == FISH ? FISH_BREEDS_AT : SHARK_BREEDS_AT);
      kind[cell] = breeds ? species : WATER;
      if (breeds) years = age[cell] = 0;
      if (breeds && species == SHARK) energy[cell] = FULL_STOMACH;
    }
  }
  if (place != cell || !left) kind[place] = left ? species : WATER;
  age[place] = years;
  if (species == SHARK) energy[place] = left;
}
