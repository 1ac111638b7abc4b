// Package reply splits what a model writes into reasoning, content and tool calls.
//
// The families mark these in a few ways, which are the rows of two tables. Their
// marks are distinct enough that all apply to every model, so one that was tuned
// to another family's markup is understood too.
package reply

import "regexp"

// A block is a part of a reply between two marks.
type block struct {
	open  string
	close string // or "" if only the end of the reply closes it
	kind  kind
	then  kind // what follows it

	first bool   // no content may come before it
	after string // if set, it applies only to a prompt that ends with this
	bare  bool   // it has no mark, and open is the start of its text
}

type kind int

const (
	content kind = iota
	reasoning
	calls
	header // of one of gpt-oss's messages, which says what kind follows
	beyond // the end of the reply
)

const (
	llamaPrompt   = "<|end_header_id|>"
	harmonyPrompt = "<|start|>assistant"
)

var blocks = []block{
	{open: "<think>", close: "</think>", kind: reasoning, first: true},
	{open: "[THINK]", close: "[/THINK]", kind: reasoning, first: true},             // Mistral
	{open: "<|channel>thought", close: "<channel|>", kind: reasoning, first: true}, // Gemma 4

	{open: "<tool_call>", close: "</tool_call>", kind: calls},              // Qwen, GLM, Granite 4, SmolLM3, Nemotron 3
	{open: "<TOOLCALL>", close: "</TOOLCALL>", kind: calls},                // Nemotron Nano 2
	{open: "<|tool_call>", close: "<tool_call|>", kind: calls},             // Gemma 4
	{open: "<|tool_call_start|>", close: "<|tool_call_end|>", kind: calls}, // LFM2
	{open: "<|tool_call|>", close: "<|/tool_call|>", kind: calls},          // Granite 3, Phi-4-mini
	{open: "[TOOL_CALLS]", kind: calls},                                    // Mistral
	{open: "<|python_tag|>", kind: calls},                                  // Llama 3
	{open: "{", kind: calls, first: true, after: llamaPrompt, bare: true},

	{open: "<|start|>", close: "<|message|>", kind: header, after: harmonyPrompt},
	{open: "<|channel|>", close: "<|message|>", kind: header, after: harmonyPrompt, bare: true},
	{open: "to=", close: "<|message|>", kind: header, first: true, after: harmonyPrompt, bare: true},
}

// syntaxes are the ways to write the inside of a block of calls. Each returns nil for a text that is not its own.
var syntaxes = []func(text string, tools schemas) []Call{
	jsonCalls,
	tagged(`<function=(NAME)>`, `<parameter=([^>\n]+)>\n?((?s:.*?))\n?</parameter>`, `</function>`), // Qwen3.5, Nemotron 3
	tagged(`(NAME)`, `<arg_key>([^<\n]+)</arg_key>\s*<arg_value>((?s:.*?))</arg_value>`, ``),        // GLM
	named(`(?:\[TOOL_CALLS\])?(NAME)(?:\[CALL_ID\]\w*)?\[ARGS\]`),                                   // Mistral
	named(`call:(NAME)`), // Gemma 4
	pythonCalls,          // LFM2
}

// recipient finds the tool in the header of one of gpt-oss's messages.
var recipient = regexp.MustCompile(`\bto=(?:functions\.)?(` + namePattern + `)`)

const namePattern = `[\pL\d_][\pL\d_.:/-]*`
