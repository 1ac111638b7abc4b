package ollama

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"text/template"
	"text/template/parse"
	"time"
)

// A template comes with a model, from anybody, and text/template puts no limit on its loops or on
// the texts that it builds. So a sample chat is rendered within a budget, which is many times what
// any published template needs.
const (
	maxTemplateBytes = 1 << 16
	renderBudget     = 1 << 22 // in bytes that are written or given to a function
	writeCost        = 1 << 10 // beyond its bytes
)

var errOverBudget = errors.New("it loops or writes far more than a chat template needs to")

// A budgetWriter collects what a template writes, and fails once the budget is spent.
type budgetWriter struct {
	text  strings.Builder
	spent int
}

func (w *budgetWriter) spend(n int) error {
	w.spent += n
	if w.spent > renderBudget {
		return errOverBudget
	}
	return nil
}

func (w *budgetWriter) Write(p []byte) (int, error) {
	if err := w.spend(writeCost + len(p)); err != nil {
		return 0, err
	}
	return w.text.Write(p)
}

// paddedVerb matches a verb with a width or an index, with which a short format can make a long text.
var paddedVerb = regexp.MustCompile(`%[-+# ]*[\d.*\[]`)

// functions returns Ollama's, and those built-in ones that can lengthen a text.
func (w *budgetWriter) functions() template.FuncMap {
	date := func(...string) string { return time.Now().Format(time.DateOnly) }
	charged := func(f func(...any) string) func(...any) (string, error) {
		return func(args ...any) (string, error) {
			for _, arg := range args {
				if err := w.spend(len(fmt.Sprint(arg))); err != nil {
					return "", err
				}
			}
			return f(args...), nil
		}
	}
	return template.FuncMap{
		"currentDate": date, "yesterdayDate": date, "json": charged(fmt.Sprint), "toTypeScriptType": charged(fmt.Sprint),
		"print": charged(fmt.Sprint), "println": charged(fmt.Sprintln),
		"html": charged(template.HTMLEscaper), "js": charged(template.JSEscaper), "urlquery": charged(template.URLQueryEscaper),
		"printf": func(format string, args ...any) (string, error) {
			if paddedVerb.MatchString(format) {
				return "", errors.New("a width or an index in its format is not supported")
			}
			return charged(func(all ...any) string { return fmt.Sprintf(format, all[1:]...) })(append([]any{format}, args...)...)
		},
	}
}

// execute returns what a template writes when it is run on each of some values in turn.
func execute(source string, runs []map[string]any) (string, error) {
	if len(source) > maxTemplateBytes {
		return "", fmt.Errorf("it has %d bytes, and the limit is %d", len(source), maxTemplateBytes)
	}
	w := new(budgetWriter)
	t, err := template.New("").Funcs(w.functions()).Parse(source)
	if err != nil {
		return "", err
	}
	for _, defined := range t.Templates() {
		writeOnEntry(defined.Root)
	}
	for _, values := range runs {
		if err := t.Execute(w, values); err != nil {
			return "", err
		}
	}
	return w.text.String(), nil
}

// writeOnEntry starts a list of nodes, and each list in it, with an empty text. Every turn of a
// loop and every call of a template then writes, and so is paid for.
func writeOnEntry(list *parse.ListNode) {
	if list == nil {
		return
	}
	for _, node := range list.Nodes {
		var branch parse.BranchNode
		switch n := node.(type) {
		case *parse.IfNode:
			branch = n.BranchNode
		case *parse.RangeNode:
			branch = n.BranchNode
		case *parse.WithNode:
			branch = n.BranchNode
		}
		writeOnEntry(branch.List)
		writeOnEntry(branch.ElseList)
	}
	list.Nodes = append([]parse.Node{&parse.TextNode{NodeType: parse.NodeText}}, list.Nodes...)
}
