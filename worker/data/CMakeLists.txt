# What ranks read. It needs no tokenizer.
traind_library(traind_tokens SOURCES batch_order.cc token_file.cc PUBLIC common)
