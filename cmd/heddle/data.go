package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/heddle-ml/heddle/models"
	"github.com/heddle-ml/heddle/models/dataset"
	"github.com/heddle-ml/heddle/models/tokenizer"
)

func dataCommand(c *console) *cobra.Command {
	var model modelFlags
	var data dataFlags
	var method methodFlags
	var limit int
	cmd := &cobra.Command{
		Use:   "data",
		Short: "Show the rows as the model will see them",
		Long: `Data prints each row as the model will see it, with the tokens that it learns
to predict between ⟦ and ⟧, and ends with the counts. It reads no weights. With
--json, each row is its token ids and a mask that is 1 for those targets. A row
of preference data shows each answer, and says which is preferred.`,
		Annotations: map[string]string{commonSection: "model data limit", dataSection: rowsHelp},
		Example:     "  heddle data --model Qwen/Qwen3-0.6B --data chats.jsonl --limit 3",
		Args:        onlyFlags("data"),
		PreRunE: func(*cobra.Command, []string) error {
			return cmp.Or(method.check(&data), data.check(), mustBe(limit >= 0, "limit", "0 or more"))
		},
		RunE: c.action(func(ctx context.Context) error {
			if !model.set.Changed("limit") {
				limit = math.MaxInt
			}
			return showData(ctx, c, &model, &data, &method, limit)
		}),
	}
	model.addNames(cmd.Flags())
	model.addTokens(cmd.Flags())
	data.add(cmd.Flags(), &model)
	method.addName(cmd.Flags(), &data, allMethods...)
	cmd.Flags().IntVar(&limit, "limit", 0, "show only the first `N` rows; the counts are still those of all")
	return cmd
}

func showData(ctx context.Context, c *console, model *modelFlags, data *dataFlags, method *methodFlags, limit int) error {
	name, o, err := model.resolve(ctx, c)
	if err != nil {
		return err
	}
	tok, err := models.LoadTokenizer(ctx, name, o)
	if err != nil {
		return err
	}
	config, _ := models.Inspect(ctx, name, o) // a tokenizer is enough here, and without a config chats have no limit
	rows, err := data.open(ctx, c, tok, config.Context, model.seed)
	if err != nil {
		return err
	}
	defer rows.Close()
	if err := method.settle(c, rows); err != nil {
		return err
	}
	for i := 0; i < min(limit, rows.Len()) && ctx.Err() == nil && c.failed() == nil; i++ {
		if err := showRow(c, rows, i); err != nil {
			return err
		}
	}
	s := rows.Stats()
	c.printf("%s of %d to %d tokens; %s and %s in all; %s cut, %d dropped\n",
		count(s.Rows, "row"), s.Shortest, s.Longest, count(s.Tokens, "token"), count(s.Targets, "target"), count(s.Cut, "row"), s.Dropped)
	return ctx.Err()
}

func showRow(c *console, rows *dataset.Dataset, i int) error {
	if rows.Preferences() == dataset.NoPreferences {
		row, err := rows.Row(i)
		if err == nil {
			c.event("row", showTokens(c, rows.Tokenizer(), fmt.Sprint("row ", i+1), row))
		}
		return err
	}
	p, err := rows.Preference(i)
	if err != nil {
		return err
	}
	show := func(verdict string, row dataset.Row) fields {
		return showTokens(c, rows.Tokenizer(), fmt.Sprintf("row %d, %s", i+1, verdict), row)
	}
	var line fields
	switch {
	case rows.Preferences() == dataset.PairedPreferences:
		line = show("chosen", p.Chosen)
		rejected := show("rejected", p.Rejected)
		line["rejected_ids"], line["rejected_mask"] = rejected["ids"], rejected["mask"]
	case len(p.Chosen.IDs) > 0:
		line = show("desirable", p.Chosen)
		line["label"] = true
	default:
		line = show("undesirable", p.Rejected)
		line["label"] = false
	}
	c.event("row", line)
	return nil
}

// showTokens prints a row under a title unless the output is JSON, and returns its fields for that.
func showTokens(c *console, tok *tokenizer.Tokenizer, title string, row dataset.Row) fields {
	mask, targets := make([]int, len(row.Targets)), 0
	for at, target := range row.Targets {
		if target {
			mask[at], targets = 1, targets+1
		}
	}
	if !c.json {
		c.printf("%s: %s, %s\n%s\n\n", title, count(len(row.IDs), "token"), count(targets, "target"), marked(tok, row))
	}
	return fields{"ids": row.IDs, "mask": mask}
}

// marked returns a row's text with its runs of targets in brackets.
func marked(tok *tokenizer.Tokenizer, row dataset.Row) string {
	var text strings.Builder
	stream, inside := tok.NewStream(nil), false
	for i, id := range row.IDs {
		if row.Targets[i] && !inside {
			text.WriteString("⟦")
		} else if !row.Targets[i] && inside {
			text.WriteString("⟧")
		}
		inside = row.Targets[i]
		text.WriteString(stream.Next(id))
	}
	text.WriteString(stream.Flush())
	if inside {
		text.WriteString("⟧")
	}
	return text.String()
}
