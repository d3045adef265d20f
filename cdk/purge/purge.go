package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/aws-sdk-go-v2/service/s3/types"
	"github.com/aws/aws-sdk-go-v2/service/secretsmanager"
	"github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"

	"sandbar/cdk/config"
	"sandbar/internal/queue"
)

type purge struct {
	config.Settings
	queues  *sqs.Client
	secrets *secretsmanager.Client
	objects *s3.Client
	tables  *dynamodb.Client
}

// run passes over what is gone already, so it can be repeated after a failure.
func (p purge) run(ctx context.Context) error {
	// `cdk destroy` also succeeds when its question is answered with no.
	switch _, err := p.queues.GetQueueUrl(ctx, &sqs.GetQueueUrlInput{QueueName: new(p.QueueName())}); {
	case err == nil:
		return fmt.Errorf("nothing deleted: the stack %s still has its queue; destroy it first, or try again in a minute", p.Name)
	case !queue.IsMissing(err):
		return fmt.Errorf("look for the stack's queue: %w", err)
	}
	if err := p.deleteSecrets(ctx); err != nil {
		return fmt.Errorf("delete the secrets below %s/: %w", p.Name, err)
	}
	if err := p.deleteBucket(ctx); err != nil && !hasCode(err, "NoSuchBucket") {
		return fmt.Errorf("delete bucket %s: %w", p.BucketName(), err)
	}
	if err := p.deleteTable(ctx); err != nil && !hasCode(err, "ResourceNotFoundException") {
		return fmt.Errorf("delete table %s: %w", p.TableName(), err)
	}
	return nil
}

func hasCode(err error, code string) bool {
	refusal, ok := errors.AsType[smithy.APIError](err)
	return ok && refusal.ErrorCode() == code
}

func (p purge) deleteSecrets(ctx context.Context) error {
	var ours []*string
	for pages := secretsmanager.NewListSecretsPaginator(p.secrets, &secretsmanager.ListSecretsInput{}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return err
		}
		for _, secret := range page.SecretList {
			if name := aws.ToString(secret.Name); strings.HasPrefix(name, p.Name+"/orgs/") || strings.HasPrefix(name, p.Name+"/authorities/") {
				ours = append(ours, secret.Name)
			}
		}
	}
	for _, name := range ours {
		if _, err := p.secrets.DeleteSecret(ctx, &secretsmanager.DeleteSecretInput{SecretId: name, ForceDeleteWithoutRecovery: new(true)}); err != nil {
			return err
		}
	}
	return nil
}

func (p purge) deleteBucket(ctx context.Context) error {
	bucket := new(p.BucketName())
	for {
		// A page is at most the 1,000 that one call deletes.
		page, err := p.objects.ListObjectVersions(ctx, &s3.ListObjectVersionsInput{Bucket: bucket})
		if err != nil {
			return err
		}
		doomed := &types.Delete{Quiet: new(true)}
		for _, version := range page.Versions {
			doomed.Objects = append(doomed.Objects, types.ObjectIdentifier{Key: version.Key, VersionId: version.VersionId})
		}
		for _, marker := range page.DeleteMarkers {
			doomed.Objects = append(doomed.Objects, types.ObjectIdentifier{Key: marker.Key, VersionId: marker.VersionId})
		}
		if len(doomed.Objects) == 0 {
			_, err = p.objects.DeleteBucket(ctx, &s3.DeleteBucketInput{Bucket: bucket})
			return err
		}
		reply, err := p.objects.DeleteObjects(ctx, &s3.DeleteObjectsInput{Bucket: bucket, Delete: doomed})
		if err != nil {
			return err
		}
		if len(reply.Errors) > 0 {
			return fmt.Errorf("%s: %s", aws.ToString(reply.Errors[0].Key), aws.ToString(reply.Errors[0].Message))
		}
	}
}

func (p purge) deleteTable(ctx context.Context) error {
	name := new(p.TableName())
	found, err := p.tables.DescribeTable(ctx, &dynamodb.DescribeTableInput{TableName: name})
	if err == nil && aws.ToBool(found.Table.DeletionProtectionEnabled) {
		_, err = p.tables.UpdateTable(ctx, &dynamodb.UpdateTableInput{TableName: name, DeletionProtectionEnabled: new(false)})
	}
	if err == nil {
		_, err = p.tables.DeleteTable(ctx, &dynamodb.DeleteTableInput{TableName: name})
	}
	return err
}
