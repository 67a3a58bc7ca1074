#include <string>
#include <vector>

#include "capi/parking.h"

namespace memweir::capi {
namespace {

void FillHeapStats(const Heap& heap, MW_Heap_Stats_Args& stats) {
  const MemoryFigures& figures = heap.figures();
  stats.active_bytes = figures.active.current;
  stats.requested_bytes = figures.requested.current;
  stats.reserved_bytes = figures.reserved.current;
  stats.cached_bytes = figures.cached();
  stats.peak_active_bytes = figures.active.peak();
  stats.peak_reserved_bytes = figures.reserved.peak();
  stats.peak_requested_bytes = figures.requested.peak();
  stats.num_allocs = figures.num_allocs;
  stats.num_frees = figures.num_frees;
  stats.num_oom = figures.num_oom;
  stats.overflow_bytes = figures.overflow.current;
  stats.asleep_bytes = figures.asleep;
  stats.asleep = heap.asleep();
  stats.shareable = heap.backing().shareable();
}

// The key 0 would name the default heap, which a caller's handle never does.
Key KeyOfHeap(const Access& device, MW_Heap* heap) {
  return device.KeyHere(Unwrap(heap), Access::kHeap);
}

}  // namespace

void Heap_Create(MW_Heap_Create_Args& args) {
  const char* name = Required(args.name, "name");
  const Access device(Unwrap(args.device), Access::kDevice);
  args.heap = Wrap<MW_Heap>(device.HandleFor(device->CreateHeap(name, args.shareable)));
}

void Heap_Close(MW_Heap_Close_Args& args) {
  const Access device(Unwrap(args.heap), Access::kHeap);
  device->CloseHeap(KeyOfHeap(device, args.heap));
}

void Heap_Sleep(MW_Heap_Sleep_Args& args) {
  const Parking parking = ToParking(args.parking);
  const Access device(Unwrap(args.heap), Access::kHeap);
  device->SleepHeap(KeyOfHeap(device, args.heap), !args.discard, &parking);
}

void Heap_Wake(MW_Heap_Wake_Args& args) {
  const Parking parking = ToParking(args.parking);
  const Access device(Unwrap(args.heap), Access::kHeap);
  device->WakeHeap(
      KeyOfHeap(device, args.heap),
      {.reclaim = args.reclaim, .reclaim_context = args.reclaim_context, .parking = &parking});
}

void Heap_Stats(MW_Heap_Stats_Args& args) {
  const Access device(Unwrap(args.heap), Access::kHeap);
  const Heap& heap = device->heap(KeyOfHeap(device, args.heap));
  args.name = heap.name.c_str();
  FillHeapStats(heap, args);
}

void Device_Heaps(MW_Device_Heaps_Args& args) {
  MW_HeapVisitor* visit = Required(args.visitor, "visitor");
  std::vector<std::pair<std::string, MW_Heap_Stats_Args>> heaps;
  {
    const Access device(Unwrap(args.device), Access::kDevice);
    for (const Key key : device->OpenHeaps()) {
      MW_Heap_Stats_Args stats{.struct_size = MW_Heap_Stats_Args_STRUCT_SIZE,
                               .heap = Wrap<MW_Heap>(device.HandleFor(key))};
      FillHeapStats(device->heap(key), stats);
      heaps.emplace_back(device->heap(key).name, stats);
    }
  }
  for (auto& [name, stats] : heaps) {
    stats.name = name.c_str();
    visit(args.user_context, &stats);
  }
}

}  // namespace memweir::capi
