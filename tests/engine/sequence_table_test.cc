// The sampler's scheduler, against a cache that holds a hash of each position's prefix.

#include "engine/core/sequence_table.h"

#include <map>
#include <random>
#include <set>

#include "common/random.h"
#include "tests/support/testing.h"

namespace traind::engine {
namespace {

class HashedCache {
 public:
  HashedCache(const CacheShape& shape, bool recurrent, int64_t short_length)
      : shape_(shape),
        recurrent_(recurrent),
        short_length_(short_length),
        pages_(shape.pages, std::vector<uint64_t>(kPageTokens)),
        states_(shape.slots) {}

  uint64_t HashOf(std::span<const int32_t> ids, int64_t row_length) const {
    uint64_t hash = row_length > short_length_;
    for (const int32_t id : ids) hash = Mix(hash, id);
    return hash;
  }

  // Gives the hash at each token that has a label.
  std::vector<uint64_t> Run(const CachedBatch& cached) {
    EXPECT_LE(cached.batch.tokens(), shape_.tokens);
    for (const auto [from, to] : cached.page_copies) pages_.at(to) = pages_.at(from);
    for (const auto [from, to] : cached.state_copies) states_.at(to) = states_.at(from);
    std::vector<uint64_t> drawn;
    for (int index = 0; const CachedSpan& span : cached.spans) {
      EXPECT_GT(span.count, 0);
      const auto page_of = [&](int32_t position) {
        return cached.pages.at(span.first_page + position / kPageTokens);
      };
      // Each entry is its id and the hash before it, so that all of the earlier ones are checked.
      uint64_t hash = HashOf({}, cached.batch.row_lengths[index++]);
      for (int32_t position = 0; position < span.cached + span.count; ++position) {
        uint64_t& entry = pages_.at(page_of(position))[position % kPageTokens];
        const int32_t token = span.first + position - span.cached;
        if (position == span.cached && position > 0 && recurrent_) {
          EXPECT_EQ(states_.at(span.slot), hash);
        }
        if (position >= span.cached) {
          EXPECT_EQ(cached.batch.positions[token], position);
          EXPECT_EQ(std::ranges::count(cached.pages, page_of(position)), 1);
          entry = hash ^ cached.batch.ids[token];
        }
        hash = Mix(hash, entry ^ hash);
        if (position >= span.cached && cached.batch.labels[token] != kUntrained)
          drawn.push_back(hash);
      }
      states_.at(span.slot) = hash;
    }
    return drawn;
  }

 private:
  CacheShape shape_;
  bool recurrent_;
  int64_t short_length_;
  std::vector<std::vector<uint64_t>> pages_;
  std::vector<uint64_t> states_;
};

TEST(SequenceTableTest, EverySequenceEndsAndSeesItsOwnTokensAlone) {
  int64_t reused = 0, recomputed = 0;
  for (uint64_t seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    const auto below = [&](int64_t end) { return static_cast<int32_t>(random() % end); };
    const int64_t longest = 300, slots = 1 + below(6), short_length = seed % 5 == 0 ? 100 : 0;
    const CacheShape shape{longest, slots, PagesFor(longest) + below(12), slots + below(200)};
    SequenceTable table(shape, seed % 2, short_length);
    HashedCache cache(shape, seed % 2, short_length);
    std::vector<std::vector<int32_t>> ids = {{}};
    // Later calls find what earlier ones left.
    for (int call = 0; call < 3; ++call) {
      std::map<int64_t, int64_t> final_lengths;
      std::set<int64_t> started;
      for (int count = 1 + below(8); count > 0; --count) {
        std::vector<int32_t> prompt = ids[below(std::ssize(ids))];
        prompt.resize(std::min<size_t>(prompt.size(), below(2) ? 200 : below(200)));
        for (int more = below(2) * below(60) + prompt.empty(); more > 0; --more) {
          prompt.push_back(below(1000));
        }
        final_lengths[std::ssize(ids)] = std::min(longest, std::ssize(prompt) + 1 + below(250));
        table.Add(std::ssize(ids), prompt);
        ids.push_back(prompt);
      }
      for (int passes = 0; !final_lengths.empty(); ++passes) {
        ASSERT_LT(passes, 5000);
        const auto [cached, requests] = table.Next();
        const std::vector<uint64_t> drawn = cache.Run(cached);
        ASSERT_EQ(drawn.size(), requests.size());
        for (size_t i = 0; const int64_t request : requests) {
          std::vector<int32_t>& own = ids[request];
          ASSERT_EQ(drawn[i++], cache.HashOf(own, std::ssize(own)));
          const auto span = std::ranges::find(cached.batch.row_lengths, std::ssize(own)) -
                            cached.batch.row_lengths.begin();
          const bool is_first = started.insert(request).second;
          if (is_first) reused += table.Reused(request);
          recomputed += !is_first && short_length == 0 && cached.spans[span].count > 1;
          own.push_back(below(1000));
          if (std::ssize(own) < final_lengths.at(request)) {
            table.Append(request, own.back());
          } else {
            table.Finish(request);
            final_lengths.erase(request);
          }
        }
      }
      EXPECT_EQ(table.Next().cached.batch.tokens(), 0);
    }
  }
  EXPECT_GT(reused, 10000);
  EXPECT_GT(recomputed, 10);
}

TEST(SequenceTableTest, AWaitingSequenceTakesAFinishedOnesPlaceInTheNextPass) {
  SequenceTable table({.longest = 64, .slots = 2, .pages = 4, .tokens = 16}, false, 0);
  for (int32_t request = 0; request < 3; ++request) table.Add(request, {request, 5});
  EXPECT_THAT(table.Next().requests, testing::ElementsAre(0, 1));
  table.Finish(0);
  table.Append(1, 6);
  EXPECT_THAT(table.Next().requests, testing::ElementsAre(1, 2));
}

}  // namespace

}  // namespace traind::engine
