// Package models turns language-model checkpoints into tensor programs.
//
// [Load] opens a Llama, Mistral, Qwen2, Qwen3, Phi-3, Gemma, Gemma-2 or Gemma-3
// as Hugging Face publishes them. [Model.Losses] builds the graph that training
// and evaluation run, [Model.Generate] streams text, and [Model.Export] writes
// the model for other tools. Package finetune holds the training loop.
//
// A LoRA [Adapter] is an argument of each of these and is never installed in a
// model, so one base serves many adapters, from many goroutines.
package models
