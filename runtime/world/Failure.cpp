//===- Failure.cpp - How a world fails, and what it then throws -----------===//

#include "runtime/world/World.h"

namespace symtile {

void World::fail(const std::string &message) {
  job->fail(rank(), message);
  reports.abort();
}

void World::watch() {
  // One tick later, the other waits that timed out have named their ranks.
  if (faultSeen && !job->hasFailed())
    fail(ownFault().what());
  faultSeen = reports.fault() != nullptr;
  job->watch(rank());
  if (job->hasFailed())
    reports.abort();
}

/// A proxy holds against a peer only the time in which it ran itself. So if it
/// is short of a core, a kernel's deadline comes before the proxy's.
std::string World::aboutProxy() const {
  int peer = awaitedPeer;
  return peer < 0 ? "" : concat("; the proxy has no answer from rank ", peer);
}

Error World::ownFault() const {
  std::string about;
  if (std::vector<int> late = reports.lateRanks(size()); !late.empty())
    about += "; late: " + nameRanks(late);
  about += aboutProxy();
  std::vector<int> gone;
  for (int peer = 0; peer < size(); ++peer)
    if (peer != rank() && job->hasLeft(peer))
      gone.push_back(peer);
  // After a failure, ranks leave as its effect and not as its cause.
  if (std::optional<Job::Failure> failure = job->failure()) {
    Error error = describeFault(*reports.fault(), about);
    if (error.kind != ErrorKind::Peer)
      return error;
    if (failure->rank == rank())
      return Error(error.kind, failure->message);
    return Error(error.kind, error.what(), ". Before that, ", failure->message);
  }
  if (!gone.empty())
    about += "; " + nameRanks(gone) + " had left the world";
  return describeFault(*reports.fault(), about);
}

void World::throwOwnFault() {
  if (!reports.fault() || faultThrown.exchange(true))
    return;
  Error error = ownFault();
  fail(error.what());
  throw Error(error);
}

void World::report() {
  if (closed || (!reports.hasNews() && !job->hasFailed()))
    return;
  const Kernel *last = lastToCommunicate;
  reportDuring(last ? last->code.name : "");
}

void World::reportDuring(const std::string &operation) {
  if (reports.fault() && !faultThrown)
    waitForLaunches();
  flushPrints();
  throwOwnFault();
  if (std::optional<Job::Failure> failure = job->failure()) {
    reports.abort();
    throw Error(ErrorKind::Peer, describeFailure(*failure, operation));
  }
  // A misuse waits for a synchronisation. Thrown from a launch, it would tear a
  // sequence of kernels that the peers go on to finish.
}

} // namespace symtile
