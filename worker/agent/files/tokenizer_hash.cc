#include "worker/agent/files/tokenizer_hash.h"

#include "absl/strings/str_cat.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "worker/model/model_files.h"

namespace traind::agent {

absl::StatusOr<std::string> HashTokenizer(const Path& model_folder) {
  Sha256 hash;
  for (const char* name :
       {kTokenizerFile, kTokenizerConfigFile, kSpecialTokensFile, kChatTemplateFile}) {
    if (!IsListed(model_folder / name)) continue;
    ASSIGN_OR_RETURN(const std::string text, ReadModelText(model_folder / name));
    hash.Add(absl::StrCat(name, " ", text.size(), "\n")).Add(text);
  }
  return hash.Finish();
}

}  // namespace traind::agent
