package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/cluster"
	"github.com/rdma-shared/rdma-shared-driver/cmd/kubectl-rdma/internal/why"
)

type whyResult struct {
	why.Answer
	Lacking []cluster.Lack `json:"lacking,omitempty"`
}

func (p *plugin) whyCommand() *cobra.Command {
	command := &cobra.Command{
		Use:               "why (POD | KIND/NAME)",
		Short:             "Say why a pod waits, and what to do",
		Long:              "Say why a pod waits, and what to do.\n\nYou can also name the controller of the pods, such as a Job. That tells of pods that a quota refuses, too.",
		Example:           "  kubectl rdma why train-0 -n team-a\n  kubectl rdma why job/train",
		Args:              withUsage(cobra.ExactArgs(1)),
		ValidArgsFunction: p.completion(p.waitingPods),
		RunE:              p.connected(p.why),
	}
	p.addOutputFlag(command)
	return command
}

func (p *plugin) why(ctx context.Context, args []string) error {
	report := func(node string) *cluster.Report {
		_, r := p.askNode(ctx, node)
		return r
	}
	answer, err := why.Ask(ctx, p.reader, report, p.namespace, args[0])
	if err != nil {
		return err
	}
	if p.forPrograms() {
		return printObject(p.output, whyResult{Answer: answer, Lacking: p.reader.Lacking()})
	}
	// The warnings come first, so that the last line says what to do.
	p.printLacks()
	text := answer.Summary + "\n"
	for _, detail := range answer.Details {
		text += "  " + detail + "\n"
	}
	_, err = fmt.Print(printers.EscapeTerminal(text + "What to do: " + answer.Remedy + "\n"))
	return err
}
