// As in graph/shortlist.h.
const uint kMostCandidates = 512;
const uint kLogitsOfStretch = 1024;

// The logits are level zero of a pyramid. A key of a higher level is the maximum of eight of the level below.
const uint kFanBits = 3;
const uint kFan = 1 << kFanBits;
const uint kTopLevel = 3;
const uint kMaximaOfStretch = 128 + 16 + 2;

struct ShortlistArgs {
  FloatsIn logits;
  WordsIn orders;  // Each row's count and scale.
  WordsOut maxima;
  WordsOut best;
  FloatsOut stretches;
  uint width;
  uint stretch_count;  // Of a row.
};
