#include "engine/text/text_stream.h"

#include <algorithm>
#include <utility>

namespace conclave {

TextStream::Stop::Stop(std::string stop) : text(std::move(stop)), borders(text.size() + 1) {
  for (size_t i = 1; i < text.size(); ++i) borders[i + 1] = extend(borders[i], text[i]);
}

size_t TextStream::Stop::extend(size_t length, char next) const {
  while (length > 0 && text[length] != next) length = borders[length];
  return text[length] == next ? length + 1 : 0;
}

TextStream::TextStream(std::vector<std::string> stops) {
  for (std::string& stop : stops) stop = to_valid_utf8(stop);
  std::ranges::sort(stops, std::greater(), &std::string::size);
  for (std::string& stop : stops) {
    if (!stop.empty()) stops_.emplace_back(std::move(stop));
  }
}

std::string TextStream::push(std::string_view bytes) {
  if (stopped()) return {};
  const size_t scanned = held_.size();
  partial_ += bytes;
  const size_t incomplete = append_valid_utf8(partial_, held_);
  partial_.erase(0, partial_.size() - incomplete);
  return scan(scanned);
}

std::string TextStream::finish() {
  std::string text = std::exchange(partial_, {}).empty() ? "" : push(kReplacementCharacter);
  for (Stop& stop : stops_) stop.seen = 0;
  return text + std::exchange(held_, {});
}

std::string TextStream::scan(size_t from) {
  for (size_t at = from; at < held_.size(); ++at) {
    for (Stop& stop : stops_) {
      stop.seen = stop.extend(stop.seen, held_[at]);
      if (stop.seen < stop.text.size()) continue;
      matched_ = &stop - stops_.data();
      held_.resize(at + 1 - stop.seen);
      return std::exchange(held_, {});
    }
  }
  size_t doubtful = 0;
  for (const Stop& stop : stops_) doubtful = std::max(doubtful, stop.seen);
  std::string safe = held_.substr(0, held_.size() - doubtful);
  held_.erase(0, safe.size());
  return safe;
}

}  // namespace conclave
