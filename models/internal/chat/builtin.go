package chat

import "embed"

//go:embed templates
var templates embed.FS

// Names lists the built-in templates. Mistral's is last because it fits any
// tokenizer that has an EOS token.
var Names = []string{"chatml", "llama3", "gemma", "phi3", "mistral"}

// Builtin returns the source of the template with the given name. All share a
// prelude that writes tools and their calls in one way.
func Builtin(name string) (source string, ok bool) {
	prelude, _ := templates.ReadFile("templates/prelude.jinja")
	rest, err := templates.ReadFile("templates/" + name + ".jinja")
	return string(prelude) + string(rest), err == nil && name != "prelude"
}
