#include "model/hub/own_blobs.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "model/model_files.h"

namespace traind::hub {
namespace {

namespace fs = std::filesystem;

std::vector<Path> Children(const Path& folder) {
  std::vector<Path> paths;
  for (const std::string& name : ListFolder(folder).value_or(std::vector<std::string>())) {
    paths.push_back(folder / name);
  }
  return paths;
}

Path ModelOf(const Path& blob) { return blob.parent_path().parent_path(); }

// It holds the blob's stamp, and was last modified at the blob's last use.
Path RecordOf(const Path& blob) {
  return ModelOf(blob) / "traind" / (blob.filename().native() + ".downloaded");
}

// Differs for a file that someone else has downloaded in its place.
std::string StampOf(const Path& blob) {
  struct stat info{};
  if (::lstat(blob.c_str(), &info) != 0 || !S_ISREG(info.st_mode)) return "";
  return absl::StrCat(info.st_size, " ", info.st_mtim.tv_sec, " ", info.st_mtim.tv_nsec);
}

bool IsOwn(const Path& blob) {
  const std::string recorded = ReadFile(RecordOf(blob)).value_or("");
  return !recorded.empty() && recorded == StampOf(blob);
}

void AddOwnFiles(const Path& model, std::vector<OwnFile>& files) {
  for (const Path& path : Children(model / "blobs")) {
    const std::string name = path.filename();
    const Path blob = path.parent_path() / name.substr(0, name.find(kPartialMark));
    if (path == blob && !IsOwn(blob)) continue;
    std::error_code no_size, no_time;
    const OwnFile file{
        .path = path,
        .blob = blob,
        .size = static_cast<int64_t>(fs::file_size(path, no_size)),
        .last_use = fs::last_write_time(path == blob ? RecordOf(blob) : path, no_time)};
    if (!no_size && !no_time) files.push_back(file);
  }
}

}  // namespace

void RecordDownload(const Path& blob) {
  CreateFolders(RecordOf(blob).parent_path()).IgnoreError();
  WriteFile(RecordOf(blob), StampOf(blob)).IgnoreError();
}

void NoteUse(const Path& blob) { ::utimensat(AT_FDCWD, RecordOf(blob).c_str(), nullptr, 0); }

void DisownLinked(const Path& folder) {
  for (const Path& path : Children(folder)) {
    std::error_code error;
    const Path blob = fs::canonical(path, error);
    if (!error && IsOwn(blob)) ::unlink(RecordOf(blob).c_str());
  }
}

std::vector<OwnFile> ListOwnFiles(const Path& cache) {
  std::vector<OwnFile> files;
  for (const Path& folder : Children(cache)) {
    const std::string name = folder.filename();
    if (name.starts_with("models--") || name.starts_with("datasets--")) AddOwnFiles(folder, files);
    // Models from object storage lie one level deeper.
    if (!name.starts_with("traind-")) continue;
    for (const Path& model : Children(folder)) AddOwnFiles(model, files);
  }
  return files;
}

bool Remove(const OwnFile& file) {
  if (::unlink(file.path.c_str()) != 0) return false;
  if (file.path != file.blob) return true;
  ::unlink(RecordOf(file.blob).c_str());
  // huggingface_hub takes a model with a dangling link for corrupt.
  for (const auto& [link, blob] : ListLinks(ModelOf(file.blob) / "snapshots")) {
    if (blob == file.blob) ::unlink(link.c_str());
  }
  return true;
}

std::map<Path, Path> ListLinks(const Path& folder) {
  std::map<Path, Path> links;
  for (const Path& path : Children(folder)) {
    std::error_code no_link;
    const Path target = fs::read_symlink(path, no_link);
    if (no_link) {
      links.merge(ListLinks(path));
    } else {
      // The cache's own path is left as it is spelled, so that the result equals other paths in it.
      Path named = target.is_absolute() ? Path() : folder;
      for (const Path& part : target) named = part == ".." ? named.parent_path() : named / part;
      links[path] = named;
    }
  }
  return links;
}

}  // namespace traind::hub
