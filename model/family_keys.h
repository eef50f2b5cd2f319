#ifndef TRAIND_MODEL_FAMILY_KEYS_H_
#define TRAIND_MODEL_FAMILY_KEYS_H_

#include "model/config.h"
#include "model/json.h"

// The keys of config.json that only one family or two have, each for a Family to name.
namespace traind {

// Any family's: the size of a layer's heads, and how many have keys. The layer's own is the default
// for the second.
void ReadHeads(JsonFields& fields, std::string_view dim_key, int64_t usual_dim,
               std::string_view kv_key, LayerConfig& layer);

void ReadQueryScale(JsonFields& fields, ModelConfig& config);
void ReadQueryScaleAndCaps(JsonFields& fields, ModelConfig& config);
void ReadFalconLayout(JsonFields& fields, ModelConfig& config);
void ReadImageLayers(JsonFields& fields, ModelConfig& config);
void ReadLayersWithoutRope(JsonFields& fields, ModelConfig& config);
void ReadQwenMixture(JsonFields& fields, ModelConfig& config);
void ReadDeltaNet(JsonFields& fields, ModelConfig& config);
void ReadLayerInputs(JsonFields& fields, ModelConfig& config);
void ReadGemma4Layers(JsonFields& fields, ModelConfig& config);

}  // namespace traind

#endif  // TRAIND_MODEL_FAMILY_KEYS_H_
