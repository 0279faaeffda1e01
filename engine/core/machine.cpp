#include "engine/core/machine.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <charconv>
#include <fstream>
#include <limits>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace conclave {
namespace {

namespace fs = std::filesystem;

// The number at `position` in a file. A limit that is not set reads "max" or -1, and gives nothing.
std::optional<int64_t> read_number(const fs::path& file, int position = 0) {
  std::ifstream in(file);
  int64_t value = -1;
  for (int i = 0; i <= position; ++i) in >> value;
  return in && value >= 0 ? std::optional(value) : std::nullopt;
}

// The folders whose limits bind this process: its control groups and their parents, in version 2 or 1.
std::vector<fs::path> control_groups(const fs::path& root) {
  std::vector<fs::path> groups;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(in, id, ':') && std::getline(in, controllers, ':') && std::getline(in, path);) {
    groups.push_back(root / "sys/fs/cgroup" / controllers);
    for (const fs::path& part : fs::path(path).relative_path()) groups.push_back(groups.back() / part);
  }
  return groups;
}

// A processor's folder has a link named after its node, unless the kernel was built without NUMA.
int node_of(const fs::path& cpu) {
  constexpr std::string_view kPrefix = "node";
  std::error_code missing;
  int node = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(cpu, missing)) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kPrefix)) std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), node);
  }
  return node;
}

}  // namespace

std::vector<NumaNode> usable_nodes(const fs::path& root) {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return {};
  std::vector<NumaNode> nodes;
  std::set<int64_t> cores;  // Each by the first of its hardware threads.
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    const fs::path folder = root / fmt::format("sys/devices/system/cpu/cpu{}", cpu);
    const int id = node_of(folder);
    auto node = std::ranges::lower_bound(nodes, id, {}, &NumaNode::id);
    if (node == nodes.end() || node->id != id) node = nodes.insert(node, {id});
    node->cpus.push_back(cpu);
    node->cores += cores.insert(read_number(folder / "topology/thread_siblings_list").value_or(cpu)).second;
  }
  return nodes;
}

int usable_cores(const fs::path& root) {
  int64_t cores = 0;
  for (const NumaNode& node : usable_nodes(root)) cores += node.cores;
  const auto limit = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    if (quota && period > 0) cores = std::min(cores, *quota / *period);
  };
  for (const fs::path& group : control_groups(root)) {
    limit(read_number(group / "cpu.max"), read_number(group / "cpu.max", 1));
    limit(read_number(group / "cpu.cfs_quota_us"), read_number(group / "cpu.cfs_period_us"));
  }
  return std::max<int64_t>(cores, 1);
}

uint64_t available_memory(const fs::path& root) {
  int64_t bytes = std::numeric_limits<int64_t>::max();
  std::ifstream in(root / "proc/meminfo");
  for (std::string word; in >> word;) {
    if (int64_t kibibytes = 0; word == "MemAvailable:" && in >> kibibytes) bytes = kibibytes * 1024;
  }
  for (const fs::path& group : control_groups(root)) {
    for (const char* file : {"memory.max", "memory.limit_in_bytes"}) {
      bytes = std::min(bytes, read_number(group / file).value_or(bytes));
    }
  }
  return bytes;
}

}  // namespace conclave
