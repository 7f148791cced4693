// ---- Taking and returning the blocks of one size class.

class Blocks : protected Pages {
 protected:
  __device__ explicit Blocks(u64 address) : Pages(address) {}

  // Brings the class's map, the idle map's upper levels, or both, up to date for a page.
  __device__ void settle(u32 page, u32 cls, bool mendRoom, bool mendIdle) const {
    while (mendRoom || mendIdle) {
      __threadfence();
      if (mendRoom) mendRoom = pagesWithRoom(cls).mend(page, &record(page).state, cls);
      if (mendIdle) mendIdle = idlePages().mendAbove(page);
    }
  }

  // Returns how many reservations came before this one, or kNone if the page has no room.
  __device__ u32 reserve(u32 page, u32 cls) const {
    const u64 before = addTogether<kAcquire>(&record(page).state, 1);
    const u32 owner = tagOf(before) - 1;
    settle(page, owner, owner < kClasses && u32(before) + 1 == blocksPerPage(owner), false);
    if (hasRoom(before, cls)) return u32(before);
    unreserve(page, companions());
    return kNone;
  }

  // Drops a reservation for each `active` lane, and returns the page's tag. The lane that drops
  // the last one makes the page idle.
  __device__ u32 unreserve(u32 page, u32 active) const {
    u64* state = &record(page).state;
    const u64 before = addTogether(state, -1, active);
    const u32 cls = tagOf(before) - 1;
    if (cls >= kClasses) return tagOf(before);
    const bool last = u32(before) == 1 && atomicCAS(state, before - 1, 0ull) == before - 1;
    bool mendIdle = false;
    if (last) {
      onceFor(&control->magic, 0, [&](u64 lanes) {
        atomicAdd(&control->classPages.value, 0 - lanes);
        atomicAdd(&control->takenPages.value, 0 - lanes);
      });
      handOver();
      const u64 idle = idlePages().write(0, page / 64, 1ull << page % 64, true);
      tally(shortfall(cls), blocksPerPage(cls));  // last, so that waiters count the page first
      mendIdle = idle == 0;
    }
    settle(page, cls, last || u32(before) == blocksPerPage(cls), mendIdle);
    return tagOf(before);
  }

  // Gives the class one more page, with `reserved` reservations on it, if the class is still short of
  // blocks. The caller must then call settle() for the page.
  __device__ u32 openPage(u32 cls, u32 reserved, bool& mendIdle) const {
    const i64 blocks = blocksPerPage(cls);
    const bool wanted = i64(addTogether<kAcquire>(shortfall(cls), -blocks)) > 0;
    const u32 page = wanted ? takePage(mendIdle) : kNone;
    if (page == kNone) {
      tally(shortfall(cls), blocks);
      return kNone;
    }
    acquireAdd(&record(page).state, u64(cls + 1) << 32 | reserved);  // before the caller's notice
    return page;
  }

  // Converged lanes of a class form teams of up to a page's worth, and each team opens one page.
  __device__ u32 openPageTogether(u32 cls, u32& place) const {
    const u32 active = companions(), blocks = blocksPerPage(cls);
    const u32 peers = sharersOf(active, shortfall(cls)), rank = rankIn(peers);
    place = rank % blocks;
    const u32 team = lesser(__popc(peers) - rank, blocks);
    bool mendIdle = false;
    const u32 page = place == 0 ? openPage(cls, team, mendIdle) : kNone;
    settle(page, cls, page != kNone && team < blocks, mendIdle);
    __syncwarp(active);
    return __shfl_sync(active, page, nthBit(peers, rank - place));
  }

  // Marks a block live, and returns its address. The caller holds a reservation, so the page has a
  // clear bit for it.
  __device__ u64 markLive(u32 page, u32 cls, u32 guess) const {
    const u32 stride = granulesOf(cls), end = blocksPerPage(cls) * stride;
    u32 granule = guess * stride;
    u64* live = record(page).live;
    u64 seen = flipTogether<true>(&live[granule / 64], 1ull << granule % 64, companions());
    while ((seen >> granule % 64 & 1) != 0) {
      const u32 base = granule / 64 * 64;
      u64 starts = 1ull << granule % 64 % stride;
      for (u32 span = stride; span < 64; span *= 2) starts |= starts << span;
      const u64 clear = starts & ~seen & lowBits(end - base);
      granule = clear != 0 ? base + nthBit(clear, __umulhi(draw(laneId()), __popcll(clear)))
                           : (base + 63 + stride) / stride * stride;
      if (granule >= end) granule = 0;
      seen = acquireOr(&live[granule / 64], 1ull << granule % 64);
    }
    return data + u64(page) * kPageBytes + granule * kGranuleBytes;
  }

  __device__ u64* noticeFor(u32 cls, u32 party) const {
    const u32 each = pages * kNoticesPerPage / kSharedClasses, index = cls * each + party % each;
    return &record(index / kNoticesPerPage).notices[index % kNoticesPerPage];
  }

  // Waits for a party's notice, and returns its page. Returns kNone if no page was opened, if a later
  // party's notice has taken its place, or if the wait runs out.
  __device__ u32 awaitNotice(u32 cls, u32 party) const {
    const u64* notice = noticeFor(cls, party);
    for (u32 round = 0; round < kNoticePatience; ++round) {
      const u64 seen = load(notice);
      const int ahead = int(tagOf(seen) - (party + 1));
      if (ahead >= 0) return ahead == 0 ? u32(seen) : kNone;
    }
    return kNone;
  }

  // In a burst, warps would crowd onto each new page as it appeared. So they take tickets, and the
  // first of each party opens a page and tells the rest. A notice is only a hint: each lane still
  // reserves its place, and gets 0 if that fails.
  __device__ u64 takeWithParty(u32 cls) const {
    const u32 active = companions(), blocks = blocksPerPage(cls);
    const u64 ticket = addTogether(&control->tickets[cls], 1, active);
    const u32 party = u32(ticket / blocks);
    const bool first = ticket % blocks == 0;
    u32 page = kNone;
    bool mendIdle = false;
    if (first) {
      page = openPage(cls, 1, mendIdle);
      store(noticeFor(cls, party), u64(party + 1) << 32 | page);
      atomicMax(&control->tickets[cls], ticket + blocks);  // nobody joins from now on
    }
    __syncwarp(active);
    if (!first) page = awaitNotice(cls, party);
    const u32 place = page == kNone ? kNone : first ? 0 : reserve(page, cls);
    __syncwarp(active);
    if (place == kNone) return 0;
    const u64 block = markLive(page, cls, place);
    settle(page, cls, first, mendIdle);
    return block;
  }

  // Withdraws a request if no page is idle and the others will use up the class without it.
  __device__ bool withdraw(u32 cls) const {
    addTogether<kAcquire>(shortfall(cls), -1);
    const bool full = idleCount() == 0;
    __threadfence();
    if (full && i64(load(shortfall(cls))) >= 0) return true;
    tally(shortfall(cls), 1);
    return false;
  }

  __device__ u64 takeBlock(u32 cls) const {
    const PageMap rooms = pagesWithRoom(cls);
    // These three round trips overlap.
    const u64 advertised = cls < kSharedClasses ? rooms.members(rooms.topLevel(), 0) : 0;
    const u32 idle = cls < kSharedClasses ? idleCount() : 0;
    bool scarce = i64(addTogether(shortfall(cls), 1)) >= 0;
    // The first test also makes sure that the heap has a notice for each shared class.
    if (idle * kNoticesPerPage >= kSharedClasses && (scarce || advertised == 0)) {
      if (const u64 block = takeWithParty(cls)) return block;
      scarce = i64(load(shortfall(cls))) > 0;
    }
    // Lanes try a page together, and in smaller teams each time that it cannot hold them all.
    u32 team = lesser(blocksPerPage(cls), 32), page = kNone, place = kNone;
    for (u32 round = 0; round < kPatience; ++round) {
      const bool full = scarce && idleCount() == 0;
      if (scarce && !full && (page = openPageTogether(cls, place)) != kNone) break;
      page = rooms.pick(0, draw(laneId() / team));
      if (page != kNone) {
        if (hasRoom(load(&record(page).state), cls) && (place = reserve(page, cls)) != kNone) break;
        page = kNone;
        team = (team + 1) / 2;
      } else {
        if (full && withdraw(cls)) return 0;
        backOff(round);
      }
      scarce = i64(load(shortfall(cls))) > 0;
    }
    if (page != kNone) return markLive(page, cls, place);
    tally(shortfall(cls), -1);
    return 0;
  }
};
