package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/serve"
)

const apiKeyVariable = "HEDDLE_API_KEY"

type serveFlags struct {
	model    modelFlags
	sampling samplingFlags
	adapters nameList

	listen, name   string
	maxBody, cache size
	options        serve.Options
	engine         models.EngineOptions
}

func serveCommand(c *console) *cobra.Command {
	f := serveFlags{options: serve.DefaultOptions()}
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve a model and its adapters with OpenAI's API",
		Long: `Serve answers /v1/models, /v1/chat/completions and /v1/completions, for many clients
at once. A request's "model" chooses an adapter by its name, or the base model by
--name. The sampling flags are the defaults of a request.

It listens on loopback, and on any other address only with a key. SIGTERM or Ctrl-C
finishes the requests in hand, and a second one ends it at once. With --json it
prints a listening line, with the url for OpenAI's clients.`,
		Example: `  heddle serve --adapter out
  heddle serve --adapter pirate=runs/a --adapter butler=runs/b --listen 127.0.0.1:0`,
		Annotations: map[string]string{commonSection: "model adapter listen"},
		Args:        onlyFlags("adapter"),
		PreRunE:     func(*cobra.Command, []string) error { return f.check() },
		RunE:        c.action(func(ctx context.Context) error { return f.run(ctx, c) }),
	}
	set, o := cmd.Flags(), &f.options
	f.model.add(set)
	f.model.servesBase = true
	adapter := set.Lookup("adapter")
	adapter.Value, adapter.Usage = &f.adapters, "an adapter to serve, as `[NAME=]FOLDER`, named after its folder by default; may be repeated; the first brings its own --model and --quant"
	set.Var(&f.cache, "max-cache", "the most memory for keys and values (default what is free)")

	nameVar(set, &f.listen, "listen", "127.0.0.1:8000", "the `address` to listen on; port 0 takes any that is free")
	nameVar(set, &o.APIKey, "api-key", "", "the `key` that clients must send; other users can read a command line, so prefer "+apiKeyVariable)
	nameVar(set, &f.name, "name", "", "the base model's `name` in requests (default its Hub name, or its folder's)")
	f.maxBody = size(o.MaxBodyBytes)
	set.Var(&f.maxBody, "max-body", "the largest request")
	set.IntVar(&o.MaxQueue, "max-queue", o.MaxQueue, "the most answers that may be running or waiting; requests beyond that are refused")
	set.IntVar(&f.engine.MaxSequences, "max-sequences", 256, "the most answers that are generated at once")
	set.DurationVar(&o.ClientTimeout, "client-timeout", o.ClientTimeout, "how long a client may take to send a request, or leave a response unread")
	f.sampling.add(set, fmt.Sprintf("the most tokens that a request may ask for, and a chat's default (default %d)", o.MaxTokens))
	return cmd
}

func (f *serveFlags) check() error {
	o := &f.options
	o.APIKey = cmp.Or(o.APIKey, os.Getenv(apiKeyVariable))
	o.MaxBodyBytes, o.MaxTokens, f.engine.MaxMemory = int(f.maxBody), f.sampling.maxTokens, int(f.cache)
	_, _, noPort := net.SplitHostPort(f.listen)
	var names []string
	for _, given := range f.adapters {
		name, folder := splitAdapter(given)
		if name == "" || folder == "" || slices.Contains(names, name) {
			return errors.New("--adapter must give each adapter a name of its own, as NAME=FOLDER")
		}
		names, f.model.adapter = append(names, name), cmp.Or(f.model.adapter, folder)
	}
	return cmp.Or(
		f.sampling.check(),
		mustBe(noPort == nil, "listen", "a host and a port, such as 127.0.0.1:8000"),
		mustBe(!strings.ContainsFunc(o.APIKey, func(c rune) bool { return c <= ' ' || c > '~' }), "api-key", "printable ASCII without spaces, as must "+apiKeyVariable),
		mustBe(o.MaxQueue >= 1, "max-queue", "1 or more"),
		mustBe(f.engine.MaxSequences >= 1, "max-sequences", "1 or more"),
		mustBe(o.ClientTimeout > 0, "client-timeout", "above 0"),
	)
}

// splitAdapter reads [NAME=]FOLDER. A folder may have = in its name, as in runs/lr=1e-4.
func splitAdapter(given string) (name, folder string) {
	name, folder, named := strings.Cut(given, "=")
	if _, err := os.Stat(given); err == nil || !named {
		return servedName(given), given
	}
	return name, folder
}

// servedName returns the last part of a path, which does not tell clients where the files are, or any other name as it is.
func servedName(source string) string {
	path := strings.TrimPrefix(source, "random:")
	if _, err := os.Stat(path); err != nil {
		return source
	}
	path, _ = filepath.Abs(path) // so that "." has a name
	return filepath.Base(path)
}

func (f *serveFlags) run(ctx context.Context, c *console) error {
	f.options.Notice = c.notice
	listener, err := serve.Listen(f.listen, f.options) // first, so that a busy port does not wait for the weights
	if errors.Is(err, serve.ErrNeedsKey) {
		return fmt.Errorf("--listen %w; set %s or --api-key", err, apiKeyVariable)
	} else if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	defer listener.Close()
	s, err := f.model.open(ctx, c)
	if err != nil {
		return err
	}
	defer s.close()
	served, err := f.models(ctx, c, s)
	if err != nil {
		return err
	}
	engine, err := s.model.NewEngine(context.WithoutCancel(ctx), s.dev, f.engine) // it finishes the requests in hand
	if err != nil {
		return err
	}
	defer engine.Close()
	handler, err := serve.New(ctx, engine, served, f.options)
	if err != nil {
		return err
	}

	url, names := "http://"+listener.Addr().String()+"/v1", make([]string, len(served))
	for i, m := range served {
		names[i] = m.Name
	}
	c.event("listening", fields{"url": url})
	c.printf("listening at %s\n", url)
	c.noticef("models: %s; a prompt and its answer may have %s", strings.Join(names, ", "), count(engine.Context(), "token"))
	ended := make(chan error, 1)
	go func() { ended <- handler.Serve(ctx, listener) }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
		c.notice("finishing the requests in hand")
		return <-ended
	}
}

// models returns the base model and the adapters, of which s has loaded the first.
func (f *serveFlags) models(ctx context.Context, c *console, s *setup) ([]serve.Model, error) {
	o, base := f.sampling.apply(s.generateOptions(c, 0)), s.model.Origin()
	o.Adapter = nil
	served := []serve.Model{{Name: cmp.Or(f.name, servedName(base.Model)), Tokenizer: s.model.Tokenizer(), Defaults: o}}
	adapters := f.adapters
	if len(adapters) == 0 && s.adapter != nil { // --model named one
		adapters = []string{f.model.adapter}
	}
	for i, given := range adapters {
		name, folder := splitAdapter(given)
		if name == served[0].Name {
			return nil, fmt.Errorf("the base model and an adapter are both named %s; rename one with --name or --adapter NAME=FOLDER", name)
		}
		o.Adapter = s.adapter
		if i > 0 {
			adapter, err := f.loadAnother(ctx, s.model, folder)
			if err != nil {
				return nil, err
			}
			o.Adapter = adapter
		}
		served = append(served, serve.Model{Name: name, Tokenizer: o.Adapter.Tokenizer(), Defaults: o})
	}
	return served, nil
}

// loadAnother loads an adapter after the first. It refuses one of another base, unless the flags have chosen the base.
func (f *serveFlags) loadAnother(ctx context.Context, model *models.Model, folder string) (*models.Adapter, error) {
	own, err := models.AdapterOrigin(ctx, folder, models.DefaultOptions())
	if err != nil {
		return nil, err
	}
	switch base, given := model.Origin(), f.model.set.Changed; {
	case own.Model != "" && servedName(own.Model) != servedName(base.Model) && !given("model"):
		return nil, fmt.Errorf("%s was trained on %s, and the base is %s; to serve it on that all the same, give --model", folder, own.Model, base.Model)
	case own.Quant != "" && own.Quant != base.Quant && !given("quant"):
		return nil, fmt.Errorf("%s was trained with --quant %s, and the base has %s; choose one for all with --quant", folder, own.Quant, base.Quant)
	}
	return model.LoadAdapter(ctx, folder)
}
