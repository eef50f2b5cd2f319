#ifndef TRAIND_CLIENT_VIEWS_WORDING_H_
#define TRAIND_CLIENT_VIEWS_WORDING_H_

#include <string>

#include "absl/time/time.h"
#include "client/terminal/screen.h"
#include "client/terminal/table.h"
#include "client/terminal/text.h"
#include "client/terminal/units.h"
#include "common/bytes.h"
#include "common/printable.h"
#include "common/rpc/timestamp.h"
#include "traind/v1/job.pb.h"

// Views turn the API's messages into text. They print nothing, and what they return is printable.
// This header has the phrases that several of them use.
namespace traind::views {

using terminal::Facts;
using terminal::FormatCount;
using terminal::FormatSeconds;
using terminal::Plural;
using terminal::Row;
using terminal::Screen;
using terminal::Style;
using terminal::Table;

// Up to `now`, or to the job's end.
std::string Elapsed(const v1::Job& job, absl::Time now);

// Such as "SUCCEEDED".
std::string StateName(v1::JobState state, const Screen& screen = {});
// The first line of a live view: the job's name, id, state and age.
std::string LiveTitle(const v1::Job& job, absl::Time now, const Screen& screen);
// Such as "loading the weights".
std::string PhaseName(v1::Phase phase);
// Such as "2 ranks on CPU, full_shard, bf16 base, fp32 activations".
std::string Layout(const v1::Plan& plan);
// Such as "8 rows, 412 tokens (35% trained), longest 61".
std::string DataCounts(const v1::DataReport& data);
// Such as "step 3/54  loss 1.2345  ...".
std::string StepLine(const v1::Step& step, int64_t total_steps);
// Such as "team=search tier=1", in order.
std::string Labels(const google::protobuf::Map<std::string, std::string>& labels);
std::string OutcomeName(v1::CheckOutcome outcome, const Screen& screen);
std::string CheckLine(const v1::Check& check, const Screen& screen);
std::string WarningLine(std::string_view warning, const Screen& screen);

// Such as "ipo, beta 0.1, sft_weight 0"; empty for a supervised job.
std::string ObjectiveText(const v1::JobSpec& spec);
// The model, the adapter, the data and the steps.
void AddPreparation(const v1::JobSpec& spec, const v1::Preparation& preparation, Facts& facts);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_WORDING_H_
