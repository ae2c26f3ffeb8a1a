//===- Jobs.cpp - Jobs, and meeting in one, in Python ---------------------===//

#include "python/bindings/runtime/Jobs.h"
#include "python/bindings/Gil.h"
#include "runtime/link/Secret.h"
#include "runtime/world/Rendezvous.h"

#include <pybind11/stl.h>

namespace py = pybind11;

namespace symtile::python {

static void bindJob(py::module_ &module) {
  py::class_<Job, std::shared_ptr<Job>>(module, "Job")
      .def(py::init<int, bool>(), py::arg("size"), py::arg("threads"))
      .def_static("attach",
                  [](int descriptor) {
                    return std::make_shared<Job>(Board::attach(descriptor));
                  })
      .def_property_readonly("size", &Job::size)
      .def_property_readonly(
          "descriptor", [](const Job &job) { return job.board->descriptor(); })
      .def("fail", &Job::fail)
      .def("report_end",
           [](const Job &job, int rank, const std::string &cause) {
             job.board->fail(rank, cause);
             job.board->markFirst(rank, Board::Lost);
           })
      .def("is_lost",
           [](const Job &job, int rank) {
             return job.board->has(rank, Board::Lost);
           })
      .def("shrinks",
           [](const Job &job, int rank) {
             return job.board->seat(rank).shrinks.load();
           })
      .def("blamed_by",
           [](const Job &job, int rank) { return job.board->blamedBy(rank); });
}

/// Text is passed in as bytes, since the environment need not be UTF-8.
static void bindMeeting(py::module_ &module) {
  py::class_<Membership>(module, "Membership")
      .def(py::init<>())
      .def_readonly("rank", &Membership::rank)
      .def_readonly("size", &Membership::size)
      .def_readonly("job", &Membership::job)
      .def_readonly("host", &Membership::host)
      .def_readonly("port", &Membership::port)
      .def_readwrite("node", &Membership::node)
      .def_readwrite("board", &Membership::board);
  module.def("find_launcher",
             [](const std::map<std::string, std::string> &variables) {
               return findLauncher([&](const char *name) {
                 auto found = variables.find(name);
                 return found == variables.end() ? std::nullopt
                                                 : std::optional(found->second);
               });
             });
  module.def("join_by_hand", [](int rank, int size, const std::string &job) {
    return joinByHand(rank, size, job, processEnvironment);
  });
  module.def("make_job_id", [](const std::string &address) {
    return makeJobId(address, processEnvironment);
  });
  module.def(
      "meet",
      [](const Membership &member, double timeout) {
        return meet(member, Seconds(timeout));
      },
      WithoutGil());
}

static void bindKeys(py::module_ &module) {
  using link::KeyPair;
  py::class_<KeyPair>(module, "KeyPair")
      .def(py::init<>())
      .def_property_readonly(
          "public_key",
          [](const KeyPair &pair) { return py::bytes(pair.publicKey()); })
      .def_static("seal",
                  [](const std::string &text, const std::string &publicKey) {
                    return py::bytes(KeyPair::seal(text, publicKey));
                  })
      .def("unseal", &KeyPair::unseal);
}

void bindJobs(py::module_ &module) {
  bindJob(module);
  bindMeeting(module);
  bindKeys(module);
}

} // namespace symtile::python
