#ifndef TRAIND_CLIENT_TERMINAL_TABLE_H_
#define TRAIND_CLIENT_TERMINAL_TABLE_H_

#include <string>
#include <vector>

#include "client/terminal/screen.h"

namespace traind::terminal {

using Row = std::vector<std::string>;

// Aligns printable cells under a header. A heading that starts with '>' aligns its column to the
// right. On a terminal, rows are cut to the window.
std::string Table(const Row& headings, const std::vector<Row>& rows, const Screen& screen);

// Labelled values, one under the other.
class Facts {
 public:
  // `value` is printable and may have several lines. An empty one is left out.
  Facts& Add(std::string label, std::string value);
  std::string Draw(const Screen& screen) const;

 private:
  std::vector<std::pair<std::string, std::string>> facts_;
};

}  // namespace traind::terminal

#endif  // TRAIND_CLIENT_TERMINAL_TABLE_H_
