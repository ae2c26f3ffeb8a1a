//===- Worlds.cpp - Jobs and worlds in Python -----------------------------===//

#include "python/bindings/runtime/Worlds.h"
#include "python/bindings/runtime/Arrays.h"
#include "python/bindings/runtime/Current.h"
#include "runtime/world/World.h"

#include <pybind11/stl.h>

namespace py = pybind11;

namespace symtile::python {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

static std::shared_ptr<World>
createWorld(std::shared_ptr<Job> job, int rank, std::string target,
            std::optional<int> device, double timeout,
            std::optional<uint64_t> heapBytes, int mappedGroup) {
  py::gil_scoped_release released;
  return std::make_shared<World>(std::move(job), rank,
                                 WorldOptions{std::move(target), device,
                                              Seconds(timeout), heapBytes,
                                              mappedGroup});
}

static Storage allocate(const std::shared_ptr<World> &world,
                        std::string description, uint64_t bytes, bool cached,
                        std::string element, uintptr_t contents) {
  Stream stream = currentStream(*world);
  py::gil_scoped_release released;
  return {
      world->allocate({std::move(description), bytes,
                       cached ? abi::Cached : abi::Uncached, std::move(element),
                       reinterpret_cast<const void *>(contents)},
                      stream),
      world};
}

static py::list allGather(World &world, const std::string &operation,
                          const std::string &value) {
  std::vector<std::string> values;
  {
    py::gil_scoped_release released;
    values = world.allGather(operation, value);
  }
  py::list list;
  for (const std::string &each : values)
    list.append(py::bytes(each));
  return list;
}

void bindWorlds(py::module_ &module) {
  py::class_<Job, std::shared_ptr<Job>>(module, "Job")
      .def(py::init<int, bool>(), py::arg("size"), py::arg("threads"))
      .def_static(
          "attach",
          [](int descriptor) { return std::make_shared<Job>(descriptor); })
      .def_property_readonly("size", &Job::size)
      .def_property_readonly("descriptor", &Job::descriptor)
      .def("fail", &Job::fail)
      .def_property_readonly("failed_rank", [](const Job &job) {
        std::optional<Job::Failure> failure = job.failure();
        return failure ? std::optional(failure->rank) : std::nullopt;
      });

  py::class_<World, std::shared_ptr<World>>(module, "World")
      .def(py::init(&createWorld))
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
      .def("all_gather", &allGather)
      .def("synchronize",
           [](World &world) {
             Stream stream = currentStream(world);
             py::gil_scoped_release released;
             world.synchronize(stream);
           })
      .def("raise_misuse", [](World &world) { world.throwMisuse(); })
      .def("fail", &World::fail)
      .def("close", &World::close, WithoutGil())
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
