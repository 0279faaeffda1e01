#pragma once

#include "engine/graph/executable.h"
#include "engine/runtime/placement.h"

namespace conclave {

// Loads a placement. The executable owns whatever computes experts elsewhere, but not `backend`.
class PlacedModel {
 public:
  PlacedModel(Placement placement, Backend& backend, const std::string& device, const Sizes& capacity,
              const EngineOptions& options);

  // Tells what the disk has cost the CPU beside a GPU. Empty if it needs none.
  std::function<DiskUse()> disk_use;

  // Joins the other ranks, if there are any. That cannot be undone, so it comes when the device is settled.
  Executable finish() &&;

 private:
  struct Elsewhere;

  Executable executable_;
  std::shared_ptr<Elsewhere> elsewhere_;
};

}  // namespace conclave
