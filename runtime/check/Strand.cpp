//===- Strand.cpp - One block's place in the order of events --------------===//

#include "runtime/check/Strand.h"
#include "runtime/check/Findings.h"
#include "runtime/check/Poison.h"

namespace symtile::check {

/// An atomic on more words than this is taken for arithmetic, not for signals.
static constexpr size_t MostSignalWords = 64;

const Site &Sites::of(const abi::Site &site) {
  auto &[key, copy] = lately[reinterpret_cast<uint64_t>(&site) % lately.size()];
  if (key == &site)
    return *copy;
  const Site *&known = inKernels[&site];
  if (!known) {
    const char *line = reinterpret_cast<const char *>(&site + 1);
    known = new (Region::allocate(sizeof(Site)))
        Site{site, line, line + std::strlen(line) + 1};
  }
  key = &site;
  copy = known;
  return *known;
}

const Site &Sites::ofHost(Act act, const std::string &line) {
  const Site *&known = onHost[{act, line}];
  if (!known) {
    abi::Site site{};
    site.act = act;
    known = new (Region::allocate(sizeof(Site))) Site{site, String(line), {}};
  }
  return *known;
}

Strand::Strand(Scene &scene, uint32_t block)
    : scene(scene), rank(scene.origin->rank), block(block),
      stamp(++scene.ledger.ranks[rank].lastStamp), known(scene.origin->start) {}

void Strand::tick() {
  known.learn(rank, Knowledge::Ran, block, stamp);
  stamp = ++scene.ledger.ranks[rank].lastStamp;
}

Strand::Recent &Strand::recentAt(const Site &site, int peer) {
  auto found = std::ranges::find(
      recents, &site, [](const Recent &each) { return each.access->site; });
  if (found != recents.end() && found->access->stamp == stamp &&
      found->access->known == known && found->access->peer == peer)
    return *found;
  Recent &recent = found == recents.end() ? recents.emplace_back() : *found;
  recent = {Ref<Access>::make(block, scene.origin, stamp, fenced, &site, known,
                              lastRelease, lastWait, scene.bounds.baseOf(site),
                              peer),
            {}};
  return recent;
}

//===----------------------------------------------------------------------===//
// Accesses
//===----------------------------------------------------------------------===//

bool Strand::isHarmless(const Operation &op) const {
  const abi::Site &site = *op.site;
  if (site.act != Act::Load || site.isRemote || op.misaligned)
    return false;
  if (op.ranges.empty())
    return true;
  if (!scene.bounds.isConstant(site) ||
      !scene.bounds.surelyAllows(site, op.hull()))
    return false;
  for (Range range : op.ranges)
    __builtin_prefetch(reinterpret_cast<const void *>(range.address));
  uint64_t arrayBytes = scene.bounds.bytesOf(site);
  return std::ranges::none_of(op.ranges, [&](Range range) {
    return findPoison(range, arrayBytes).bytes;
  });
}

void Strand::checkBounds(const Operation &op, const Access &access) const {
  const Site &site = *access.site;
  if (scene.bounds.surelyAllows(site, op.hull()))
    return;
  for (Range range : op.ranges) {
    if (scene.bounds.surelyAllows(site, range))
      continue;
    if (std::string objection = scene.bounds.object(site, range);
        !objection.empty())
      throw badAccess(
          {access, scene.bounds.intendedBy(site, range.address), range.bytes},
          objection);
  }
}

bool Strand::admit(const Operation &op, const Access &access) {
  const Site &site = *access.site;
  bool isConstant = scene.bounds.isConstant(site);
  checkBounds(op, access);
  if (op.misaligned)
    throw badAccess(
        {access, scene.heaps.locate(op.misaligned), site.elementBytes},
        concat(", misaligned: its address is not a multiple of ",
               site.alignment));
  if (access.writes() && site.act != Act::PutWords)
    return true;

  for (Range range : op.ranges) {
    __builtin_prefetch(reinterpret_cast<const void *>(range.address));
    if (Location location = scene.heaps.locate(range.address); !isConstant)
      scene.spaceOf(location).shadow.prefetch(location.place);
  }
  for (Range range : op.ranges) {
    Location location = scene.heaps.locate(range.address);
    uint64_t arrayBytes = scene.bounds.bytesOf(site);
    Range unset = isConstant ? findPoison(range, arrayBytes)
                             : scene.spaceOf(location).findUninitialised(
                                   location, range, arrayBytes);
    // Others' memory may hold the poison of an array that was there before.
    if (!unset.bytes ||
        (location.isLocal() && !scene.bounds.isInOwnArray(unset.address)))
      continue;
    Touch touch{access, location + (unset.address - range.address),
                unset.bytes};
    if (site.act != Act::Load)
      throw uninitialised(touch);
    // The data may only be late. Then its put will find this read.
    if (scene.ledger.deadlock.uninitialised.empty())
      scene.ledger.deadlock.uninitialised = uninitialised(touch).what();
    return false;
  }
  return true;
}

void Strand::touch(const Operation &op, Recent &recent) {
  Attempt attempt{recent.access, known};
  Knowledge offered;
  bool isOneArray =
      op.ranges.size() == 1 || scene.bounds.surelyAllows(*op.site, op.hull());
  size_t step = isOneArray ? op.ranges.size() : 1;
  for (size_t i = 0; i < op.ranges.size(); i += step) {
    Location first = scene.heaps.locate(op.ranges[i].address);
    scene.spaceOf(first).touch(attempt, first, {&op.ranges[i], step}, {},
                               offered, recent.transitions);
  }
  known.learn(offered);
}

void Strand::access(const Operation &op, Recent &recent) {
  if (!scene.bounds.isConstant(*op.site))
    touch(op, recent);
  for (const Piece &piece : op.pieces) {
    if (recent.access->lands())
      scene.fabric.put(recent.access, scene.heaps.locate(piece.address).owner,
                       piece);
    else
      std::memmove(reinterpret_cast<void *>(piece.address), piece.values,
                   piece.bytes);
  }
}

static uint64_t operandOf(const char *at, const Piece &word) {
  return at ? readWord(reinterpret_cast<uint64_t>(at), word.bytes) : 0;
}

void Strand::openHistories(const Operation &op) {
  bool areSignals =
      op.site->act == Act::Signal ||
      (op.pieces.size() <= MostSignalWords && op.site->elementBytes >= 4 &&
       op.site->update < static_cast<uint8_t>(abi::AtomicOp::AddFloat));
  for (size_t i = 0; areSignals && i < op.pieces.size(); ++i) {
    Location word = scene.heaps.locate(op.pieces[i].address);
    Space &space = scene.spaceOf(word);
    if (!space.histories.contains(word.place))
      space.histories.try_emplace(word.place, space.releasedAt(word));
  }
}

Strand::Outcome Strand::update(const Operation &op, Recent &recent) {
  const Site &site = *recent.access->site;
  if (site.releases) {
    tick();
    lastRelease = &site;
    if (recent.access->tallies())
      recent.access->released = known;
  }
  // What each owner is told.
  std::map<int, Knowledge> released;
  Knowledge offered;
  openHistories(op);
  for (Range range : op.ranges) {
    Location location = scene.heaps.locate(range.address);
    auto [entry, isNew] = released.try_emplace(location.owner);
    if (isNew && site.releases) {
      entry->second = known;
      if (site.isRemote)
        entry->second.learnLanded(rank, location.owner);
    } else if (isNew && site.isRemote && fenced) {
      entry->second = recent.access->showsAt(location.owner);
    }
    scene.spaceOf(location).touch(
        {recent.access, site.releases ? entry->second : known}, location,
        range.bytes, entry->second, offered, recent.transitions);
  }
  known.learn(offered);

  Range hull = op.hull();
  if (Location first = scene.heaps.locate(hull.address);
      site.act == Act::Atomic && scene.fabric.isEmpty() &&
      scene.bounds.surelyAllows(site, hull) &&
      !scene.spaceOf(first).hasHistories(first, hull.bytes))
    return scene.fabric.updateAll(op, first.owner) ? Outcome::Done
                                                   : Outcome::Watched;
  bool changes = false;
  for (const Piece &word : op.pieces) {
    Location location = scene.heaps.locate(word.address);
    Update update{recent.access,
                  released[location.owner],
                  &scene.spaceOf(location),
                  location,
                  word.address,
                  operandOf(word.values, word),
                  operandOf(word.compares, word)};
    if (site.act == Act::Signal) {
      scene.fabric.signal(std::move(update));
      changes = true;
    } else {
      uint64_t old = scene.fabric.update(update);
      std::memcpy(word.values, &old, word.bytes);
      changes |= old != readWord(word.address, word.bytes);
    }
  }
  return changes ? Outcome::Done : Outcome::Watched;
}

//===----------------------------------------------------------------------===//
// Waits
//===----------------------------------------------------------------------===//

/// What a word holds and what it should, as a wait or a poll compares them.
static std::pair<uint64_t, uint64_t> compare(Act act, const Piece &word) {
  auto wanted = reinterpret_cast<uint64_t>(word.values);
  if (act == Act::Poll)
    return {readWord(word.end() - 4, 4), readWord(wanted, 4)};
  return {readWord(word.address, word.bytes), readWord(wanted, word.bytes)};
}

static const Piece *firstShort(const Operation &op) {
  for (const Piece &word : op.pieces)
    if (auto [seen, wanted] = compare(op.site->act, word);
        op.site->act == Act::Poll ? seen != wanted : seen < wanted)
      return &word;
  return nullptr;
}

History *Strand::historyOf(const Piece &word) {
  Location location = scene.heaps.locate(word.address);
  auto &histories = scene.spaceOf(location).histories;
  auto found = histories.find(location.place);
  if (found == histories.end())
    return nullptr;
  found->second.reconcile(readWord(word.address, word.bytes));
  found->second.settle(*scene.origin);
  return &found->second;
}

Strand::Outcome Strand::wait(const Operation &op, Recent &recent,
                             bool mayHoldBack) {
  bool isWait = op.site->act == Act::Wait;
  if (firstShort(op)) {
    // So that a write which may not end it, and would not wake it, is a race.
    if (isWait && !isAdmitted)
      touch(op, recent);
    return Outcome::Blocked;
  }
  if (isWait && mayHoldBack)
    for (const Piece &word : op.pieces)
      if (History *history = historyOf(word);
          history && history->hasUnknownAdd(known, rank))
        return Outcome::HeldBack;

  touch(op, recent);
  for (size_t i = 0; isWait && i < op.pieces.size(); ++i) {
    const Piece &word = op.pieces[i];
    Location location = scene.heaps.locate(word.address);
    if (History *history = historyOf(word))
      history->teach(known, compare(Act::Wait, word).second, location.owner);
    else
      known.learn(scene.spaceOf(location).releasedAt(location));
  }
  lastWait = recent.access->site;
  return Outcome::Done;
}

void Strand::quiet() {
  known.learn(rank, Knowledge::Landed, block, stamp);
  fenced = stamp;
  tick();
}

Strand::Outcome Strand::barrier(const Site &site) {
  Ledger::Barrier &barrier = scene.ledger.barrier;
  Schedule &schedule = scene.ledger.schedule;
  if (!awaitedBarrier) {
    quiet();
    lastRelease = &site;
    awaitedBarrier = barrier.ended + 1;
    barrier.gathered.learn(known);
    if (++scene.atBarrier == scene.blocks) {
      scene.atBarrier = 0;
      ++barrier.ranks;
    }
    if (barrier.ranks == schedule.size()) {
      barrier = {awaitedBarrier, 0, {}, barrier.gathered};
      for (int peer = 0; peer < schedule.size(); ++peer)
        schedule.poke(peer);
    }
  }
  if (barrier.ended < awaitedBarrier)
    return Outcome::Blocked;
  awaitedBarrier = 0;
  known.learn(barrier.opened);
  lastWait = &site;
  return Outcome::Done;
}

Strand::Outcome Strand::perform(const Operation &op, bool mayHoldBack) {
  const Site &site = scene.sites.of(*op.site);
  bool quiets = site.act == Act::Quiet || site.act == Act::Barrier;
  if (isStopped || (quiets && scene.fabric.carriesAnyOf(block)))
    return Outcome::Blocked;
  if (site.act == Act::Barrier)
    return barrier(site);
  if (site.act == Act::Quiet) {
    quiet();
  } else if (site.act == Act::Fence) {
    fenced = stamp;
    tick();
  }
  if (op.ranges.empty())
    return Outcome::Done;

  Recent &recent = recentAt(site, op.peer);
  isStopped = !isAdmitted && !admit(op, *recent.access);
  Outcome outcome = Outcome::Done;
  if (site.act == Act::Peek || site.act == Act::Atomic) {
    watcher = recent.access;
    watched = op.ranges[0];
  }
  if (site.act == Act::Wait || site.act == Act::Poll) {
    outcome = wait(op, recent, mayHoldBack);
  } else if (recent.access->updates()) {
    outcome = update(op, recent);
  } else if (site.act == Act::Peek) {
    // One word that is read afresh is a flag, and is meant to change meanwhile.
    if (!site.isScalar)
      touch(op, recent);
    outcome = Outcome::Watched;
  } else {
    access(op, recent);
  }
  isAdmitted = outcome == Outcome::Blocked || outcome == Outcome::HeldBack;
  return isStopped ? Outcome::Blocked : outcome;
}

//===----------------------------------------------------------------------===//
// Deadlocks
//===----------------------------------------------------------------------===//

Deadlock::Stuck Strand::describeStall(const Operation &op) {
  Deadlock::Stuck stuck{Deadlock::Kind::Wait,
                        rank,
                        String(nameBlock(*scene.origin, block)),
                        "has stopped",
                        {}};
  if (!op.site) {
    if (!watcher)
      return stuck;
    stuck.kind = Deadlock::Kind::Loop;
    stuck.word = scene.heaps.locate(watched.address);
    stuck.what = concat("loops at ", watcher->site->line, " on ",
                        nameMemory({*watcher, stuck.word, watched.bytes}),
                        ", which does not change");
    return stuck;
  }
  const Site &site = scene.sites.of(*op.site);
  if (site.act == Act::Barrier) {
    stuck.kind = Deadlock::Kind::Barrier;
    stuck.what = concat("waits at the barrier at ", site.line);
  } else if (const Piece *word = isStopped ? nullptr : firstShort(op)) {
    auto [seen, wanted] = compare(site.act, *word);
    bool polls = site.act == Act::Poll;
    stuck.word = scene.heaps.locate(word->address);
    stuck.what = concat(
        "waits at ", site.line, " for ",
        nameMemory({*recentAt(site, op.peer).access, stuck.word, word->bytes}),
        polls ? ", whose flag is " : ", which is ", seen,
        polls ? ", to have flag " : ", to reach ", wanted);
  }
  return stuck;
}

bool Strand::rehearse(const Operation &op, size_t stuck) {
  const Site &site = scene.sites.of(*op.site);
  if (op.misaligned || std::ranges::any_of(op.ranges, [&](Range range) {
        return !scene.bounds.object(site, range).empty();
      }))
    return false;
  auto note = [&](uint64_t address) {
    scene.ledger.deadlock.wouldWrite(stuck, scene.heaps.locate(address), site);
  };
  if (site.act == Act::Atomic) {
    for (const Piece &word : op.pieces) {
      uint64_t old = readWord(word.address, word.bytes);
      // A lock that is only tried would supply nobody.
      if (updated(site, old, operandOf(word.values, word),
                  operandOf(word.compares, word)) != old)
        note(word.address);
      std::memcpy(word.values, &old, word.bytes);
    }
  } else if (site.act == Act::Signal || site.act == Act::PutWords) {
    for (const Piece &word : op.pieces)
      note(word.address);
  } else if (site.isScalar && !op.ranges.empty() &&
             (site.act == Act::Store || site.act == Act::Put)) {
    note(op.ranges[0].address);
  }
  return true;
}

} // namespace symtile::check
