//===- Worlds.cpp - Worlds in Python --------------------------------------===//

#include "python/bindings/runtime/Worlds.h"
#include "python/bindings/Gil.h"
#include "python/bindings/runtime/Arrays.h"
#include "python/bindings/runtime/Current.h"
#include "runtime/world/World.h"

#include <pybind11/stl.h>

namespace py = pybind11;

namespace symtile::python {

static std::shared_ptr<World>
createWorld(std::shared_ptr<Job> job, int rank, std::string target,
            std::optional<int> device, double timeout,
            std::optional<uint64_t> heapBytes, int mappedGroup,
            py::handle settings) {
  std::optional<check::Options> check;
  if (!settings.is_none())
    check = {settings.attr("seed").cast<std::optional<uint64_t>>(),
             settings.attr("kill").cast<std::optional<int>>(),
             settings.attr("resident_blocks").cast<uint64_t>()};
  ReleasedGil released;
  return std::make_shared<World>(std::move(job), rank,
                                 WorldOptions{std::move(target), device,
                                              Seconds(timeout), heapBytes,
                                              mappedGroup, check});
}

static Storage allocate(const std::shared_ptr<World> &world,
                        std::string description, uint64_t bytes, bool cached,
                        std::string element, uintptr_t contents) {
  Stream stream = currentStream(*world);
  ReleasedGil released;
  return {
      world->allocate({std::move(description), bytes,
                       cached ? abi::Cached : abi::Uncached, std::move(element),
                       reinterpret_cast<const void *>(contents)},
                      stream),
      world};
}

static std::optional<Storage> peerView(const std::shared_ptr<World> &world,
                                       uint64_t address, uint64_t bytes,
                                       int peer) {
  if (MemoryRef memory = world->peerMemory(address, bytes, peer))
    return Storage{std::move(memory), world};
  return std::nullopt;
}

/// As bytes, since a long message may have been cut inside a character.
static std::optional<py::bytes> failureOf(const World &world) {
  if (std::optional<Job::Failure> failure = world.failure())
    return py::bytes(describeFailure(*failure));
  return std::nullopt;
}

static py::list allGather(World &world, const std::string &operation,
                          const std::string &value) {
  std::vector<std::string> values;
  {
    ReleasedGil released;
    values = world.allGather(operation, value);
  }
  py::list list;
  for (const std::string &each : values)
    list.append(py::bytes(each));
  return list;
}

namespace {
/// A loaded kernel that another compiler's own launcher starts.
class Delegated final : public Kernel {
public:
  Delegated(const Kernel &loaded, py::handle start)
      : Kernel(loaded.code), loaded(loaded), start(start) {}

  void launch(const Launch &) const override {
    HeldGil held;
    start();
  }
  uint64_t residentBlocks(uint32_t sharers) const override {
    return loaded.residentBlocks(sharers);
  }

private:
  const Kernel &loaded;
  py::handle start;
};
} // namespace

static const Kernel &loadForeign(World &world, std::string symbol,
                                 std::string binary, std::string global,
                                 uint32_t threads, uint32_t waveSize,
                                 uint32_t sharedBytes, bool waits) {
  ReleasedGil released;
  return world.load({.symbol = std::move(symbol),
                     .binary = std::move(binary),
                     .threads = threads,
                     .waveSize = waveSize,
                     .sharedBytes = sharedBytes,
                     .communicates = true,
                     .waits = waits,
                     .stateGlobal = std::move(global)});
}

static void launchForeign(World &world, const Kernel &kernel, Grid grid,
                          uintptr_t stream, const py::function &start) {
  ReleasedGil released;
  world.launch(Delegated(kernel, start), grid, {},
               reinterpret_cast<Stream>(stream));
}

/// For a kernel whose parameters are all of 64 bits.
static void launchWords(World &world, const Kernel &kernel, Grid grid,
                        const std::vector<uint64_t> &words) {
  Stream stream = currentStream(world);
  Parameters parameters;
  for (uint64_t word : words)
    parameters.add(word);
  ReleasedGil released;
  world.launch(kernel, grid, parameters, stream);
}

static void bindForeignCode(py::module_ &module,
                            py::class_<World, std::shared_ptr<World>> &world) {
  py::class_<Kernel>(module, "LoadedKernel")
      .def_property_readonly("module",
                             [](const Kernel &kernel) {
                               return reinterpret_cast<uintptr_t>(
                                   kernel.module);
                             })
      .def_property_readonly("function", [](const Kernel &kernel) {
        return reinterpret_cast<uintptr_t>(kernel.function);
      });
  module.def("current_world",
             [] { return std::static_pointer_cast<World>(currentWorld()); });
  world.def_property_readonly("state", &World::stateAddress)
      .def_property_readonly(
          "arch", [](const World &world) { return world.device.arch; })
      .def(
          "bind_module",
          [](World &world, uintptr_t handle, const std::string &global) {
            return world.bindModule(reinterpret_cast<void *>(handle), global);
          },
          WithoutGil())
      .def("lend_state", &World::lendState)
      .def("load_foreign", &loadForeign, py::return_value_policy::reference)
      .def("block_budget", &World::blockBudget)
      .def_property_readonly("unit_share", &World::unitShare)
      .def("launch_foreign", &launchForeign)
      .def("launch_words", &launchWords)
      .def("while_compiling",
           [](World &world, const py::function &work) {
             std::shared_ptr<void> announcement = world.announceCompiling();
             return work();
           })
      .def("while_loading", [](World &world, const py::function &work) {
        std::unique_lock<std::mutex> idle;
        {
          ReleasedGil released;
          idle = world.makeWayForLoad();
        }
        return work();
      });
}

void bindWorlds(py::module_ &module) {
  py::class_<World, std::shared_ptr<World>> worlds(module, "World");
  bindForeignCode(module, worlds);
  worlds.def(py::init(&createWorld))
      .def_property_readonly("rank", &World::rank)
      .def_property_readonly("size", &World::size)
      .def_property_readonly("heap_bytes", &World::heapBytes)
      .def_property_readonly("closed", &World::isClosed)
      .def_property_readonly("needed", &World::isNeeded)
      .def_property_readonly(
          "device", [](const World &world) { return world.device.ordinal; })
      .def_property_readonly("stream",
                             [](const World &world) {
                               return reinterpret_cast<uintptr_t>(
                                   world.stream());
                             })
      .def("allocate", &allocate)
      .def("peer_view", &peerView)
      .def("all_gather", &allGather)
      .def("synchronize",
           [](World &world) {
             Stream stream = currentStream(world);
             ReleasedGil released;
             world.synchronize(stream);
           })
      .def("raise_misuse", [](World &world) { world.throwMisuse(); })
      .def("fail", &World::failAfterChecking, WithoutGil())
      .def_property_readonly("failure", &failureOf)
      .def("close", &World::close, WithoutGil())
      .def(
          "shrink",
          [](World &world, int atLeast) {
            auto [job, rank] = world.shrink(atLeast);
            return std::pair(job, rank);
          },
          WithoutGil())
      .def("node_of", &World::nodeOf)
      .def("host_of", &World::hostOf)
      .def("make_current",
           [](const std::shared_ptr<World> &world, bool processWide) {
             (processWide ? setProcessContext : setThreadContext)(world);
           })
      .def("stop_being_current",
           [](World &world) {
             for (auto *set : {setThreadContext, setProcessContext})
               if (currentWorld().get() == &world)
                 set(nullptr);
           })
      .def("preset_tickets", &World::presetTickets, WithoutGil())
      .def("preset_barrier_epoch", &World::presetBarrierEpoch, WithoutGil())
      .def("outstanding_tickets", &World::outstandingTickets, WithoutGil());
}

} // namespace symtile::python
