// Package models turns language-model checkpoints into tensor programs.
//
// [Load] opens a Llama, Mistral, Qwen2, Qwen3, Phi-3, Gemma, Gemma-2, Gemma-3 or
// Mamba as Hugging Face publishes them, in floats or quantised. [Model.Generate]
// and [Model.Chat] stream text, and [Model.Export] writes the model for other tools.
//
// A LoRA [Adapter] is an argument of each of these and is never installed in a
// model, so one base serves many adapters, from many goroutines.
//
// Package finetune holds the training loop. To write another, pack rows into a
// [Batch] with [BucketFor] and [Bucket.Pack], and take the gradient of [Model.Losses].
package models
