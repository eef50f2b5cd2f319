#ifndef TRAIND_CLIENT_VIEWS_BEFORE_AND_AFTER_H_
#define TRAIND_CLIENT_VIEWS_BEFORE_AND_AFTER_H_

#include <string>

#include "client/views/wording.h"

namespace traind::views {

// What training changed: the scores, the sample answers, and the rows that are still wrong. Each
// part follows a blank line. Empty where the job has none of them.
std::string BeforeAndAfter(const v1::Job& job, const Screen& screen);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_BEFORE_AND_AFTER_H_
