#ifndef TRAIND_WORKER_DATA_CREW_H_
#define TRAIND_WORKER_DATA_CREW_H_

#include <atomic>
#include <barrier>
#include <cstddef>
#include <functional>
#include <thread>
#include <vector>

namespace traind {

// Threads that share out one batch of work after another. They outlive a batch because the
// tokenizer keeps its cache of words in each thread.
class Crew {
 public:
  // The caller's thread is one of them.
  explicit Crew(int threads);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  // Calls `work` with each index below `count`. The caller's thread does `meanwhile` first.
  void Run(size_t count, const std::function<void(size_t)>& work,
           const std::function<void()>& meanwhile);

 private:
  void Serve();
  void Work();

  // Passed at the start and at the end of each batch.
  std::barrier<> barrier_;
  // Null tells the helpers to end.
  const std::function<void(size_t)>* work_ = nullptr;
  size_t count_ = 0;
  std::atomic<size_t> next_ = 0;
  std::vector<std::jthread> helpers_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_CREW_H_
