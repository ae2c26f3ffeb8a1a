//===- Cell.cpp - The accesses that a byte has to remember ----------------===//

#include "runtime/check/Cell.h"

namespace symtile::check {

static constexpr uint32_t ShortChain = 16;
/// So many may be copied when the bytes of a cell part ways.
static constexpr size_t FewTallies = 64;

/// Without recursion, since a chain may hold every block of a grid.
Chain::Link::~Link() {
  while (next && next->refs == 1)
    next = Ref<Link>(std::move(next->next));
}

Ref<Chain::Link> Chain::link(Ref<Access> access, Ref<Link> next,
                             uint32_t limit) {
  int rank = access->origin->rank;
  return Ref<Link>::make(next ? next->length + 1 : 1, limit,
                         !next || next->onlyRank == rank ? rank : -1,
                         std::move(access), std::move(next));
}

/// One rank's accesses come in the order of its launches.
bool Chain::isAllOver(const Link &link, const Knowledge &known) {
  return link.onlyRank >= 0 &&
         known.floor(link.onlyRank) > link.access->origin->floor;
}

/// A poll stays, as the proof that a word has landed, until another replaces
/// it.
static bool standsFor(const Attempt &attempt, const Access &earlier,
                      int owner) {
  return (earlier.act() != Act::Poll || attempt.access->act() == Act::Poll) &&
         attempt.follows(earlier, owner);
}

Ref<Chain::Link> Chain::weeded(const Ref<Link> &chain, const Attempt &attempt,
                               int owner) {
  std::vector<Access *> kept;
  std::map<int, Stamp> floors;
  for (const Link *at = chain.get(); at; at = at->next.get()) {
    const Origin &origin = *at->access->origin;
    bool isOfLatestLaunch =
        floors.try_emplace(origin.rank, origin.floor).first->second ==
        origin.floor;
    if ((isOfLatestLaunch || at->access->act() == Act::Poll) &&
        !standsFor(attempt, *at->access, owner))
      kept.push_back(at->access.get());
  }
  // Other cells share the old links, so a copy has to be worth its memory.
  if (kept.size() > chain->length - chain->length / 4)
    return chain;
  Ref<Link> copy;
  for (; !kept.empty(); kept.pop_back())
    copy = link(Ref(kept.back()), std::move(copy), ShortChain);
  return copy;
}

Chain Chain::with(const Attempt &attempt, int owner) const {
  if (head && head->access == attempt.access)
    return *this;
  Link *rest = head.get();
  while (rest && standsFor(attempt, *rest->access, owner))
    rest = rest->length > ShortChain && isAllOver(*rest, attempt.known)
               ? nullptr
               : rest->next.get();
  Ref<Link> next(rest);
  uint32_t limit = rest ? rest->limit : ShortChain;
  if (rest && rest->length >= limit) {
    next = weeded(next, attempt, owner);
    limit = std::max(ShortChain, next ? 2 * next->length : 0);
  }
  Chain result;
  result.head = link(attempt.access, std::move(next), limit);
  return result;
}

/// Remembered, since each of a launch's blocks would ask.
bool Chain::precedes(Link &link, const Origin &launch, int owner) {
  if (link.askedBy != std::pair(launch.rank, launch.floor)) {
    link.askedBy = {launch.rank, launch.floor};
    const Link *at = &link;
    while (at && at->access->isOver(launch.start, owner))
      at = at->next.get();
    link.precedesAsker = !at;
  }
  return link.precedesAsker;
}

const Access *Chain::firstUnordered(const Attempt &attempt, int owner) const {
  if (head && head->length > ShortChain &&
      precedes(*head, *attempt.access->origin, owner))
    return nullptr;
  for (const Link *at = head.get(); at && !isAllOver(*at, attempt.known);
       at = at->next.get())
    if (!attempt.follows(*at->access, owner))
      return at->access.get();
  return nullptr;
}

bool Chain::hasPollBefore(const Attempt &attempt, int owner) const {
  for (const Link *at = head.get(); at; at = at->next.get())
    if (at->access->act() == Act::Poll && attempt.follows(*at->access, owner))
      return true;
  return false;
}

/// Where an access that does not write is remembered.
static Chain Cell::*chainOf(const Access &access) {
  switch (access.act()) {
  case Act::Signal:
  case Act::Atomic:
    return &Cell::updates;
  case Act::Wait:
    return &Cell::waits;
  case Act::Peek:
  case Act::HostRead:
    return &Cell::looks;
  default:
    return &Cell::reads;
  }
}

static bool racesWithWrite(const Cell &cell, const Attempt &attempt,
                           int owner) {
  if (!cell.write || attempt.follows(*cell.write, owner))
    return false;
  Act act = attempt.access->act();
  if (cell.write->act() != Act::PutWords)
    return act != Act::Wait || !cell.write->putsOneWord();
  return act != Act::Poll && !cell.reads.hasPollBefore(attempt, owner);
}

/// Two accesses must get the same verdict whichever of them came first. Only a
/// poll is exempt, since it cannot end before the write that it waits for.
const Access *Cell::findRace(const Cell *cell, const Attempt &attempt,
                             int owner) {
  if (!cell)
    return nullptr;
  const Access &access = *attempt.access;
  const Access *race = nullptr;
  auto search = [&](const Chain &chain) {
    race = race ? race : chain.firstUnordered(attempt, owner);
  };
  if (access.writes() || access.updates())
    search(cell->reads);
  if (access.writes())
    search(cell->looks);
  if (access.writes() && !access.putsOneWord())
    search(cell->waits);
  if (!race && racesWithWrite(*cell, attempt, owner))
    return cell->write.get();
  if (access.writes() || access.act() == Act::Load || access.act() == Act::Lend)
    search(cell->updates);
  return race;
}

/// Whether it follows that tally, and passes on no less.
static bool replaces(const Access &tally, const Access &earlier) {
  bool isOfLaterLaunch = tally.origin != earlier.origin &&
                         tally.origin->rank == earlier.origin->rank;
  return (isOfLaterLaunch || tally.isBySameBlockAs(earlier)) &&
         (tally.site->releases || !earlier.site->releases);
}

void Cell::tally(const Ref<Access> &access, int owner) {
  while (!tallies.empty() && replaces(*access, *tallies.back()))
    tallies.pop_back();
  // Blocks that take turns in a loop would add to them for ever.
  const Origin &launch = *access->origin;
  if (tallies.size() >
      FewTallies + uint64_t(launch.gridX) * launch.gridY * launch.gridZ)
    settle(owner);
  tallies.push_back(access);
  hasValue = true;
}

void Cell::settle(int owner) {
  for (const Ref<Access> &access : std::exchange(tallies, {})) {
    updates = updates.with(
        {access, access->site->releases ? access->released : access->known},
        owner);
    released.learn(access->released);
  }
}

Ref<Cell> Cell::after(Cell *cell, const Attempt &attempt, int owner,
                      const Knowledge &released) {
  const Access &access = *attempt.access;
  if (access.writes())
    return Ref<Cell>::make(true, attempt.access);
  Chain Cell::*chain = chainOf(access);
  if (cell && (cell->*chain).latest() == &access)
    return Ref(cell);
  if (cell && cell->tallies.size() > FewTallies)
    cell->settle(owner);
  Ref<Cell> next =
      cell ? Ref<Cell>::make(cell->hasValue, cell->write, cell->reads,
                             cell->looks, cell->waits, cell->updates,
                             cell->released, cell->tallies)
           : Ref<Cell>::make();
  if (access.tallies()) {
    next->tally(attempt.access, owner);
    return next;
  }
  (*next).*chain = ((*next).*chain).with(attempt, owner);
  next->released.learn(released);
  next->hasValue |= access.act() != Act::HostRead;
  return next;
}

} // namespace symtile::check
