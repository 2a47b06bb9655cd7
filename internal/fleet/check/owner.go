package check

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rdma-shared/rdma-shared-driver/internal/fleet/cluster"
)

// A check that is killed cannot delete its pods, and no deadline ends a pod that has no node. So a Job with no pods of
// its own is their owner. The check keeps moving the Job's deadline on. Once it stops, the Job fails and is deleted,
// and the garbage collector deletes the pods and the claims.
const (
	ownerOutlives = 90 * time.Second
	renewEvery    = 15 * time.Second
)

// cleanUpTime bounds the wait for the pods to go, after which the cluster goes on by itself.
const cleanUpTime = 2 * time.Minute

// createOwner makes the Job, and keeps it alive until ctx ends.
func (c *checker) createOwner(ctx context.Context) error {
	lacking, err := c.client.MayNot(ctx, c.Namespace, "create jobs.batch", "patch jobs.batch", "delete jobs.batch")
	if err != nil {
		return err
	}
	if len(lacking) > 0 {
		return errors.New("you may not " + strings.Join(lacking, ", "))
	}
	job := &batchv1.Job{ObjectMeta: c.meta(c.name), Spec: batchv1.JobSpec{
		Parallelism:             new(int32(0)),
		ActiveDeadlineSeconds:   new(int64(ownerOutlives.Seconds())),
		TTLSecondsAfterFinished: new(int32(0)),
	}}
	job.Spec.Template.Spec = c.idlePod()
	jobs := c.client.BatchV1().Jobs(c.Namespace)
	created := time.Now()
	job, err = jobs.Create(ctx, job, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	c.owners = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID}}
	go wait.UntilWithContext(ctx, func(ctx context.Context) {
		patch := fmt.Appendf(nil, `{"spec": {"activeDeadlineSeconds": %.0f}}`, (time.Since(created) + ownerOutlives).Seconds())
		// Several more tries come before the deadline.
		_, _ = jobs.Patch(ctx, c.name, types.MergePatchType, patch, metav1.PatchOptions{})
	}, renewEvery)
	return nil
}

// cleanUp deletes all objects, also after ctx has ended. It waits until they are gone, so that their shares are free.
func (c *checker) cleanUp(ctx context.Context) {
	if !slices.ContainsFunc(c.nodes, func(n *node) bool { return n.podName != "" }) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTime)
	defer cancel()
	c.Say("Deleting the pods.")
	pods := c.client.CoreV1().Pods(c.Namespace)
	claims := c.client.ResourceV1().ResourceClaims(c.Namespace)
	// The garbage collector would do this too, but slowly. What fails here shows in the lists below.
	each(ctx, c.nodes, func(n *node) {
		if n.podName != "" {
			_ = cluster.Retry(ctx, func() error { return pods.Delete(ctx, n.podName, metav1.DeleteOptions{}) })
		}
		if n.podName != "" && n.usesClaim() {
			_ = cluster.Retry(ctx, func() error { return claims.Delete(ctx, n.podName, metav1.DeleteOptions{}) })
		}
	})
	if c.owners != nil {
		// For a Job the default is to leave what it owns.
		options := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)}
		if err := c.client.BatchV1().Jobs(c.Namespace).Delete(ctx, c.name, options); err != nil && !apierrors.IsNotFound(err) {
			c.Warn("the Job %s will go by itself, since it cannot be deleted: %v", c.name, err)
		}
	}
	err := wait.PollUntilContextCancel(ctx, pollEvery, true, func(ctx context.Context) (isGone bool, err error) {
		err = cluster.Retry(ctx, func() (err error) {
			isGone, err = c.allAreGone(ctx)
			return err
		})
		return isGone, err
	})
	if err != nil {
		c.Warn(`some pods may be left: see "kubectl get pods -n %s -l %s": %v`, c.Namespace, c.ours().LabelSelector, err)
	}
}

func (c *checker) allAreGone(ctx context.Context) (bool, error) {
	first := c.ours()
	first.Limit = 1
	pods, err := c.client.CoreV1().Pods(c.Namespace).List(ctx, first)
	if err != nil {
		return false, err
	}
	if len(pods.Items) > 0 || !c.usesClaims() {
		return len(pods.Items) == 0, nil
	}
	claims, err := c.client.ResourceV1().ResourceClaims(c.Namespace).List(ctx, first)
	return err == nil && len(claims.Items) == 0, err
}
