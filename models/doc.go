// Package models turns language-model checkpoints into tensor programs.
//
// [Load] opens a transformer, a mixture of experts or a recurrent model as Hugging Face
// publishes it or as a GGUF, in floats or quantised; docs/models.md lists the families.
// [Model.Generate] and [Model.Chat] stream text, an [Engine] generates many texts at once,
// and [Model.Export] writes the model for other tools.
//
// A LoRA [Adapter] is an argument of each of these and is never installed in a
// model, so one base serves many adapters, from many goroutines.
//
// Package finetune holds the training loop. To write another, pack rows into a
// [Batch] with [BucketFor] and [Bucket.Pack], and take the gradient of [Model.Losses].
package models
